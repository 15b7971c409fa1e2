"""Finds the outside programs that the gateway runs, or says how to install them."""

import os
import shutil
import sys
from pathlib import Path

from gateway.core.errors import SetupError

_ON_MAC = sys.platform == "darwin"

_INSTALL = {
    "postgres": "brew install postgresql@17" if _ON_MAC else "sudo apt-get install postgresql",
    "litecoind": "brew install litecoin" if _ON_MAC else "sudo apt-get install litecoind",
    "anvil": "npm install --global @foundry-rs/anvil",
}

# Debian and Homebrew keep the server's programs off the PATH.
_POSTGRES_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
)


def not_installed(name: str) -> str:
    return f"{name} is not installed. Install it with: {_INSTALL[name]}"


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise SetupError(not_installed(name))


def postgres_folders() -> list[Path]:
    """Each folder with a PostgreSQL server in it: the PATH's first, then the newest."""
    folders = [path.resolve().parent for path in postgres_programs("initdb")]
    if not folders:
        raise SetupError(not_installed("postgres"))
    return folders


def postgres_programs(name: str) -> list[Path]:
    versioned = [folder for pattern in _POSTGRES_FOLDERS for folder in Path("/").glob(pattern)]
    versioned.sort(key=lambda folder: (len(str(folder)), folder), reverse=True)
    on_path = [Path(found) for found in [shutil.which(name)] if found]
    paths = on_path + [folder / name for folder in versioned]
    return [path for path in paths if os.access(path, os.X_OK)]
