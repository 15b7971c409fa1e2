"""Each stream is an open file, and many systems start a process with room for only 1024."""

import logging
import resource
from contextlib import suppress

log = logging.getLogger(__name__)

# For the API, pages and the database, which streams must never crowd out.
SPARE_FILES = 2048


def make_room_for_streams(wanted: int) -> int:
    """Raises the limit as far as is needed and allowed. Returns how many streams fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + SPARE_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with suppress(ValueError, OSError):
        raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
        soft = raised
    room = min(wanted, max(soft - SPARE_FILES, soft // 2))
    if room < wanted:
        log.warning("The limit of %d open files leaves room for %d live checkouts", soft, room)
    return room
