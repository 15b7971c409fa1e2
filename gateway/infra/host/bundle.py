"""The docs and the deployment files, which a wheel carries beside the code.

The build runs this file before any dependency is installed, so it imports none.
"""

from collections.abc import Iterator
from pathlib import Path

PACKAGES = "checkout_ui", "gateway", "migrations", "watchers"
IN_WHEEL = Path("gateway/bundled")

# In a copy of the repository, the two are the same.
CODE_ROOT = Path(__file__).parents[3]
ROOT = CODE_ROOT / IN_WHEEL if (CODE_ROOT / IN_WHEEL).is_dir() else CODE_ROOT


def bundled_files() -> list[Path]:
    """Below `ROOT`. They are listed one by one, as an operator keeps secrets beside them."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    patterns = [line[1:] for line in lines if line.startswith("!") and line[1:] not in PACKAGES]
    return sorted(path.relative_to(ROOT) for each in patterns for path in ROOT.glob(each))


def code_files() -> Iterator[Path]:
    """Below `CODE_ROOT`."""
    for package in PACKAGES:
        for path in (CODE_ROOT / package).rglob("*"):
            name = path.relative_to(CODE_ROOT)
            if path.is_file() and "__pycache__" not in name.parts and IN_WHEEL not in name.parents:
                yield name
