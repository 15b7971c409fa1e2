"""How long an operator waits for each command."""

import subprocess
import sys
import time
from functools import partial

from gateway.demo.dev_chain import DevChain
from tests.benchmarks.harness.stock import FEW, MANY, staged
from tests.support.commands import TILLWATCH
from tests.support.dashboard import add_person
from tests.support.gateway import clean_environment


def milliseconds(*command):
    started = time.perf_counter()
    finished = subprocess.run(command, capture_output=True, env=clean_environment(), input=b"")
    assert finished.returncode == 0, finished
    return 1000 * (time.perf_counter() - started)


class Operator:
    def __init__(self, stage):
        self._stage = stage
        self._email = add_person(stage.gateway, stage.shop, signed_in=False).email

    def run(self, words):
        words = words.format(email=self._email, wallet=DevChain.wallet).split()
        return milliseconds(TILLWATCH, *words, "--config", self._stage.gateway.config)

    def restart(self):
        """Until the API answers."""
        gateway = self._stage.gateway
        with gateway.killed("web"):
            started = time.perf_counter()
        return 1000 * (time.perf_counter() - started)


COMMANDS = "migrate", "reset-password {email}", "wallet dev-a {wallet}", "resync dev-a 1"


def run(folder, cluster, report):
    report.compare(
        "tillwatch --help, against importing click",
        partial(milliseconds, TILLWATCH, "--help"),
        partial(milliseconds, sys.executable, "-c", "import click"),
        unit=" ms",
        at_most=2,
    )
    with staged(folder, cluster, FEW) as small, staged(folder, cluster, MANY) as large:
        report.heading(f"With {MANY:,} payments stored, against {FEW:,}")
        few, many = Operator(small), Operator(large)
        options = {"rounds": 3, "unit": " ms", "at_most": 2}
        report.compare("web, until it answers", many.restart, few.restart, **options)
        for words in COMMANDS:
            times = partial(many.run, words), partial(few.run, words)
            report.compare(words.split()[0], *times, **options)
