"""Writes files that only their owner can read, and that a kill never leaves half written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gateway.core.errors import SetupError


@contextmanager
def new_private_file(path: Path, replace: bool = False) -> Iterator[IO[bytes]]:
    """It appears under its name only once all of it is on the disk."""
    if path.exists() and not replace:
        raise SetupError(f"{path} exists already.")
    # Not hidden, as one that a kill leaves behind can be large.
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        draft.touch(mode=0o600, exist_ok=False)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
