"""Runs `tillwatch` as an operator does."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from gateway.demo.networks import DEV_NETWORKS
from gateway.demo.run import free_port
from gateway.infra.db.cluster import PrivateCluster
from tests.support.forked import Forked, start_command
from tests.support.gateway import Gateway, clean_environment
from tests.support.nodes.anvil import Chain
from tests.support.nodes.regtest import Regtest
from tests.support.outside.servers import is_listening
from tests.support.shop import Shop
from tests.support.waiting import eventually

TILLWATCH = Path(sys.executable).parent / "tillwatch"
USUAL_NETWORKS = ("dev-a", "dev-b", "litecoin-regtest")


def tillwatch(folder, *arguments, **variables):
    environment = {**clean_environment(), **variables}
    if not Gateway.forks_roles:
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([TILLWATCH, *arguments], cwd=folder, env=environment, **options)
    with TemporaryDirectory() as scratch:
        files = Path(scratch, "output"), Path(scratch, "errors")
        process = Forked(arguments, environment, *files, folder)
        try:
            status = process.wait()
        finally:
            process.send_signal(signal.SIGKILL)
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, files))


@contextmanager
def in_background(folder, *arguments, program=TILLWATCH):
    with subprocess.Popen([program, *arguments], cwd=folder, env=clean_environment()) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def family_of(process, data_dir):
    """All that it started."""
    return [
        *psutil.Process(process.pid).children(recursive=True),
        PrivateCluster(data_dir).server(),
    ]


class Demo:
    def __init__(self, process, folder):
        self.process = process
        self.info = json.loads((folder / "demo.json").read_text())
        self.shop = Shop(self.info["url"], self.info["api_key"])

    def chain(self, name):
        port = int(self.info["networks"][name]["rpc_url"].split(":")[-1])
        if name in ("dev-a", "dev-b"):
            return Chain(name, name, 0, port)
        return Regtest(port) if name == "litecoin-regtest" else DEV_NETWORKS[name](port)


@contextmanager
def running_demo(folder, block_time=0, program=TILLWATCH, networks=USUAL_NETWORKS):
    """With no `networks`, it runs them all."""
    (folder / "demo.json").unlink(missing_ok=True)
    options = ["--data-dir", folder, "--port", str(free_port()), "--block-time", str(block_time)]
    options += [f"--network={name}" for name in networks]
    with in_background(folder, "demo", *options, program=program) as process:
        eventually(lambda: (folder / "demo.json").exists() or process.poll() is not None)
        yield Demo(process, folder)


class Web(NamedTuple):
    process: subprocess.Popen | Forked
    port: int
    url: str


@contextmanager
def another_web(config, **variables):
    """One more web process for a running gateway, with settings of its own."""
    port = free_port()
    environment = {**clean_environment(), **variables, "TILLWATCH_WEB__PORT": str(port)}

    def has_started():
        assert process.poll() is None
        return is_listening(port)

    with TemporaryDirectory() as scratch:
        log_file = Path(scratch, "web.log")
        arguments = "web", "--config", config
        process = start_command(arguments, environment, log_file, Gateway.forks_roles)
        try:
            eventually(has_started)
            yield Web(process, port, f"http://127.0.0.1:{port}")
        finally:
            process.terminate()
            process.wait()
            print(log_file.read_text())
