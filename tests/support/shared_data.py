"""Test data that is too large to commit, or not ours to."""

import os
from pathlib import Path

import pytest

_BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[3] / "shared" / "data"


def shared_file(relative: str) -> Path:
    """Skips the test where the file is absent."""
    path = Path(os.environ.get("TEST_DATA_DIR") or _BESIDE_THE_CHECKOUT) / relative
    if not path.exists():
        pytest.skip(f"{path} is absent; set TEST_DATA_DIR to the folder that holds {relative}")
    return path
