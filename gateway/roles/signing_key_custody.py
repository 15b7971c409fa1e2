"""Keeps a signing key that the settings give from every process but the worker.

A process cannot wipe a string, nor the environment that it began with, and its forks have both.
So one that has seen the key starts itself afresh. For its worker, `serve` leaves the key with the
kernel, in a socket that it never reads.
"""

import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from gateway.infra.host.settings_file import is_signing_variable, load_settings

_DESCRIPTOR_VARIABLE = "_TILLWATCH_KEY_DESCRIPTOR"
# The least that a socket holds, and room for over a hundred rotations.
_MAX_BYTES = 8000


def leave_environments_key() -> None:
    """Returns only if the environment has none."""
    if any(map(is_signing_variable, os.environ)):
        _start_afresh({})


def put_key_aside(config: Path | None) -> NoReturn:
    key = load_settings(config, os.environ).signing_key or ""
    sender, holder = socket.socketpair()
    sender.sendall(key.strip().encode()[:_MAX_BYTES])
    sender.close()
    holder.set_inheritable(True)
    _start_afresh({_DESCRIPTOR_VARIABLE: str(holder.fileno())})


def key_descriptors() -> list[int]:
    """What a worker has to inherit. There is none unless a key was put aside."""
    return [int(number)] if (number := os.environ.get(_DESCRIPTOR_VARIABLE)) else []


def key_put_aside() -> str | None:
    """It stays there for the next worker."""
    for descriptor in key_descriptors():
        with socket.socket(fileno=os.dup(descriptor)) as holder:
            return holder.recv(_MAX_BYTES, socket.MSG_PEEK).decode(errors="replace")
    return None


def _start_afresh(added: Mapping[str, str]) -> NoReturn:
    kept = {name: value for name, value in os.environ.items() if not is_signing_variable(name)}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], kept | dict(added))
