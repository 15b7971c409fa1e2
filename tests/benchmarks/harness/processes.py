import socket
import subprocess
import sys
from contextlib import contextmanager

from gateway.demo.run import free_port
from tests.support.waiting import eventually


@contextmanager
def serving(module, *arguments):
    """Runs one of the servers here in a process of its own, and gives its URL."""
    port = free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    module = f"tests.benchmarks.stand_ins.{module}"
    command = [sys.executable, "-m", module, str(port), *map(str, arguments)]
    with subprocess.Popen(command) as process:
        try:
            eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
