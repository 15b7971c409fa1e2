"""Backups against PostgreSQL's own programs, and what monitoring costs."""

import secrets
import time

import psycopg
import uvloop
from psycopg.conninfo import make_conninfo

from gateway.demo.run import free_port
from gateway.infra.host.programs import postgres_folders
from gateway.operations.monitoring.metrics import request_timer
from gateway.web.serving.front import Front
from tests.benchmarks.commands import milliseconds
from tests.benchmarks.harness.stock import FEW, staged
from tests.support.commands import TILLWATCH, another_web
from tests.support.probes import metrics_at

STORED = 100_000
CALLS = 100_000


def added_microseconds(observers):
    """What `Front` adds to a request, over an application that does nothing."""

    async def ignore(_):
        pass

    async def answer(scope, _, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b""})

    async def seconds_of(app):
        scope = {"method": "GET", "path": "/", "path_template": "/", "headers": [(b"a", b"b")] * 5}
        started = time.process_time()
        for _ in range(CALLS):
            await app(scope, None, ignore)
        return time.process_time() - started

    wrapped, bare = (
        uvloop.run(seconds_of(app)) for app in (Front(answer, None, observers), answer)
    )
    return f"{(wrapped - bare) / CALLS * 1e6:.1f} µs"


def scrape_milliseconds(port):
    started = time.perf_counter()
    assert metrics_at(port)["database_up",]
    return 1000 * (time.perf_counter() - started)


def run(folder, cluster, report):
    report.state("CPU for a request's id", added_microseconds([]))
    report.state("The same, with metrics", added_microseconds([request_timer()]))

    def empty_database():
        name = f"empty_{secrets.token_hex(4)}"
        with psycopg.connect(cluster, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return make_conninfo(cluster, dbname=name)

    with staged(folder, cluster, FEW) as small, staged(folder, cluster, STORED) as large:
        report.heading(f"With {STORED:,} payments stored")
        gateway, programs = large.gateway, postgres_folders()[0]
        archive, dump, url = folder / "backup.zip", folder / "bare.dump", gateway.database_url

        def backup():
            archive.unlink(missing_ok=True)
            return milliseconds(TILLWATCH, "backup", archive, "--config", gateway.config)

        def restore():
            gateway.settings["database_url"] = empty_database()
            gateway.save_settings()
            return milliseconds(TILLWATCH, "restore", archive, "--config", gateway.config)

        few, many = free_port(), free_port()
        with (
            another_web(small.gateway.config, TILLWATCH_MONITORING__PORT=str(few)),
            another_web(gateway.config, TILLWATCH_MONITORING__PORT=str(many)),
        ):
            times = lambda: scrape_milliseconds(many), lambda: scrape_milliseconds(few)
            report.compare(f"Metrics, against {FEW:,} stored", *times, rounds=9, unit=" ms")
        report.compare(
            "backup, against pg_dump",
            backup,
            lambda: milliseconds(programs / "pg_dump", "-Fc", "-Z1", "-f", dump, url),
            rounds=3,
            unit=" ms",
        )
        report.compare(
            "restore, against pg_restore",
            restore,
            lambda: milliseconds(programs / "pg_restore", "-1", "-d", empty_database(), dump),
            rounds=1,
            unit=" ms",
        )
