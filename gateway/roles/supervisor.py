"""Runs child processes, restarts one that dies, and takes them all down at the end."""

import logging
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, Protocol

from gateway.core.errors import SetupError

log = logging.getLogger(__name__)

STOP_SECONDS = 15
MAX_RESTART_PAUSE_SECONDS = 10
# A child that lasted this long is restarted at once.
HEALTHY_SECONDS = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def python_module(module: str, *arguments: str) -> list[str]:
    # -P keeps a folder named like one of our packages, here, from being imported instead.
    return [sys.executable, "-P", "-m", module, *arguments]


def with_config(config: Path | None, *arguments: str) -> list[str]:
    return [*arguments, *(["--config", str(config)] if config else [])]


def tillwatch_command(config: Path | None, *arguments: str) -> list[str]:
    return python_module("gateway", *with_config(config, *arguments))


def is_port_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True


def require_free_port(host: str, port: int) -> None:
    """The web server would share a port with another gateway without a word."""
    # The children of a killed supervisor take a moment to leave.
    for _ in range(30):
        if is_port_free(host, port):
            return
        time.sleep(0.1)
    raise SetupError(f"Port {port} on {host} is in use, or cannot be listened on.")


class Process(Protocol):
    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, number: int, /) -> None: ...


@dataclass
class _Child:
    name: str
    spawn: Callable[[], Process]
    process: Process | None = None
    started_at: float = 0
    restart_at: float = 0
    pause_seconds: float = 0


class Supervisor:
    """Inside its block, a signal to stop arrives as `KeyboardInterrupt`."""

    def __init__(self, grace_seconds: float = 0) -> None:
        self._stop_seconds = grace_seconds + STOP_SECONDS
        self._children: list[_Child] = []
        # On Linux this has the kernel stop the children if the supervisor is killed.
        setpriv = shutil.which("setpriv")
        self._prefix = [setpriv, "--pdeathsig", "TERM"] if setpriv else []

    def __enter__(self) -> "Supervisor":
        for number in STOP_SIGNALS:
            # nohup asks for a hang-up to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        # In reverse, so that what a child depends on outlasts it.
        for child in reversed(self._children):
            if process := child.process:
                process.send_signal(signal.SIGTERM)
                try:
                    process.wait(self._stop_seconds)
                except subprocess.TimeoutExpired:
                    process.send_signal(signal.SIGKILL)
                    process.wait()
        return kind is KeyboardInterrupt

    def start(self, name: str, command: Sequence[str], descriptors: Sequence[int] = ()) -> None:
        # In a group of its own, so that Ctrl-C reaches only us and the children stop in order.
        command = [*self._prefix, *command]
        spawn = partial(subprocess.Popen, command, stdin=subprocess.DEVNULL, process_group=0)
        self.start_with(name, partial(spawn, pass_fds=descriptors))

    def start_with(self, name: str, spawn: Callable[[], Process]) -> None:
        child = _Child(name, spawn)
        self._children.append(child)
        self._spawn(child)

    def wait_until(self, what: str, is_done: Callable[[], bool], seconds: float = 60) -> None:
        """For start-up, when a child that dies is a fault and not something to retry."""
        deadline = time.monotonic() + seconds
        while not is_done():
            for child in self._children:
                if child.process and child.process.poll() is not None:
                    raise SetupError(f"{child.name} stopped while starting.")
            if time.monotonic() > deadline:
                raise SetupError(f"Gave up waiting for {what}.")
            time.sleep(0.05)

    def keep_running(self, meanwhile: Callable[[], None] = lambda: None) -> NoReturn:
        while True:
            time.sleep(0.2)
            meanwhile()
            for child in self._children:
                self._tend(child, time.monotonic())

    def _tend(self, child: _Child, now: float) -> None:
        if child.process is None:
            if now >= child.restart_at:
                self._spawn(child)
        elif (status := child.process.poll()) is not None:
            log.warning("%s stopped with status %d; starting it again", child.name, status)
            was_healthy = status < 0 or now - child.started_at > HEALTHY_SECONDS
            longer = min(child.pause_seconds * 2 + 0.5, MAX_RESTART_PAUSE_SECONDS)
            child.pause_seconds = 0 if was_healthy else longer
            child.process, child.restart_at = None, now + child.pause_seconds

    def _spawn(self, child: _Child) -> None:
        child.started_at = time.monotonic()
        child.process = child.spawn()
