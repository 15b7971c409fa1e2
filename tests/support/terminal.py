"""Runs `tillwatch` at a terminal of its own, and answers its questions."""

import os
import select
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.support.commands import TILLWATCH
from tests.support.gateway import clean_environment
from tests.support.waiting import eventually

CTRL_C, CTRL_D = "\x03", "\x04"
# So that Ctrl-C and hidden answers work as they do for a person.
# A shell starts its background jobs with SIGINT ignored.
_LOG_IN = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.login_tty(os.dup(0))
os.execv(sys.argv[1], sys.argv[1:])
"""


class Terminal:
    def __init__(self, process, descriptor):
        self._process, self._descriptor = process, descriptor
        self.screen, self._seen = "", 0

    def _read(self):
        # Once the program has gone, reading is an error.
        with suppress(OSError):
            while select.select([self._descriptor], [], [], 0)[0]:
                if not (more := os.read(self._descriptor, 4096)):
                    break
                self.screen += more.decode()
        return self.screen[self._seen :]

    def expect(self, text):
        eventually(lambda: text in self._read(), lambda: (text, self.screen))
        self._seen = self.screen.index(text, self._seen) + len(text)

    def answer(self, question, answer):
        self.expect(question)
        if answer == CTRL_C:
            # Python overlooks one that comes between its prompt and its read. No person is so fast.
            program = psutil.Process(self._process.pid)
            eventually(lambda: program.status() == psutil.STATUS_SLEEPING)
        os.write(self._descriptor, (answer + "\n" * (answer not in (CTRL_C, CTRL_D))).encode())

    def status(self):
        eventually(lambda: (self._read(), self._process.poll())[1] is not None, lambda: self.screen)
        self._read()
        return self._process.returncode


@contextmanager
def at_a_terminal(folder, *arguments):
    ours, its = os.openpty()
    command = [sys.executable, "-c", _LOG_IN, TILLWATCH, *arguments]
    with subprocess.Popen(command, cwd=folder, env=clean_environment(), stdin=its) as process:
        os.close(its)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)
