"""Keeps connections busy with wrk."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

CONNECTIONS = 32
SECONDS = 2


class Result(NamedTuple):
    # Each a second.
    served: float
    turned_away: float
    failed: float
    slowest_seconds: float


def run_wrk(
    folder, api_key, url, paths, body=None, keyed=False, connections=CONNECTIONS, seconds=SECONDS
):
    (folder / "paths").write_text("\n".join(paths))
    command = [
        *("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s"),
        *("-s", Path(__file__).with_name("load.lua"), url, "--"),
        *("GET" if body is None else "POST", json.dumps(body), api_key, folder / "paths"),
        *(["keyed"] if keyed else []),
    ]
    return Result(*map(float, subprocess.check_output(command, text=True).splitlines()[-1].split()))


def load(*arguments, **options):
    """Requests a second, none of which may fail."""
    result = run_wrk(*arguments, **options)
    assert not result.turned_away and not result.failed, result
    return result.served
