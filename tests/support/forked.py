"""Starts a command as a copy of a process that has imported it, as `serve` does with its roles.

Importing takes most of a second each time, and the tests start hundreds.
"""

import multiprocessing
import os
import subprocess
import sys

from gateway.roles.supervisor import python_module

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.preloaded"])


def start_command(arguments, environment, log_file, forked):
    if forked:
        log_file.touch()
        return Forked(arguments, environment, log_file, log_file)
    with log_file.open("a") as log:
        command = python_module("gateway", *map(str, arguments))
        return subprocess.Popen(command, stdout=log, stderr=log, env=environment)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, environment, output_file, error_file, folder="."):
        details = list(map(str, arguments)), environment, output_file, error_file, folder
        self._process = _CONTEXT.Process(target=_run, args=details)
        self._process.start()
        self.pid, self.kill, self.terminate = (
            self._process.pid,
            self._process.kill,
            self._process.terminate,
        )

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("tillwatch", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments, environment, output_file, error_file, folder):
    from gateway.cli.main import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream, file in ((1, output_file), (2, error_file)):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["tillwatch", *arguments]
    # A command that has seen the signing key starts itself afresh with this.
    sys.orig_argv = [sys.executable, "-m", "gateway", *arguments]
    main()
