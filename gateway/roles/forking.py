"""Runs a `tillwatch` command in a copy of this process. For Linux only.

The copies share the interpreter and the libraries that are loaded by then, which is most of what
a role needs: a third less memory in all, and a restart that has little to import.
"""

import ctypes
import gc
import os
import runpy
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from setproctitle import setproctitle

from gateway.roles.supervisor import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1


class Fork:
    """As much of `subprocess.Popen` as the supervisor uses. The caller must have one thread."""

    def __init__(self, arguments: Sequence[str], descriptors: Sequence[int]) -> None:
        """Of this process's open files, the copy keeps only `descriptors`."""
        self._status: int | None = None
        parent = os.getpid()
        sys.stdout.flush()
        # The collector would write to every object, and so make a copy of each page.
        gc.freeze()
        # Until the child has left our handlers, a signal would have it clean up in our stead.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._pid = os.fork()
            if self._pid == 0:
                _run(arguments, descriptors, parent)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def poll(self) -> int | None:
        if self._status is None:
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        began = time.monotonic()
        while (status := self.poll()) is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired("tillwatch", timeout)
            time.sleep(0.02)
        return status

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            os.kill(self._pid, number)


def _run(arguments: Sequence[str], descriptors: Sequence[int], parent: int) -> NoReturn:
    """Never returns, nor raises: the frames above it are the parent's."""
    status = 1
    try:
        _part_from(parent, descriptors)
        setproctitle(" ".join(["tillwatch", *arguments]))
        sys.argv[1:] = arguments
        runpy.run_module("gateway", run_name="__main__")
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
        else:
            status = leaving.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _part_from(parent: int, descriptors: Sequence[int]) -> None:
    """Leaves it as the supervisor's other children are."""
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # With the parent's lock on the private cluster, the last one out could not stop it.
    for number in {int(each.name) for each in Path("/proc/self/fd").iterdir()}:
        if number > 2 and number not in descriptors:
            # One of them was the listing's own.
            with suppress(OSError):
                os.close(number)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        sys.exit()
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
