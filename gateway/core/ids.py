"""Public ids: a prefix, the microsecond of creation, and random bits.

They sort by age, so an id is also a list cursor, and inserts stay at the end of an index.
"""

import hashlib
import os
from datetime import datetime

from gateway.core.clock import unix_microseconds

RANDOM_BYTES = 14


def id_floor(prefix: str, moment: datetime) -> str:
    """Sorts before every id made at `moment` or later, and after all earlier ones."""
    return f"{prefix}_{max(unix_microseconds(moment), 0):015x}"


def new_id(prefix: str, moment: datetime) -> str:
    return id_floor(prefix, moment) + os.urandom(RANDOM_BYTES).hex()


def id_from(prefix: str, other_id: str) -> str:
    """Always the same for that id, and of its age, but of no help in guessing it."""
    age = other_id.partition("_")[2][: -2 * RANDOM_BYTES]
    return f"{prefix}_{age}{hashlib.sha256(other_id.encode()).hexdigest()[: 2 * RANDOM_BYTES]}"
