"""Two processes of every role on one PostgreSQL, each started again when it dies."""

import asyncio
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import psycopg

from gateway.demo.run import free_port
from tests.simulation.journal import journal
from tests.simulation.model.facts import Finding

NEW_LIFE = "--- started"


@dataclass(eq=False)
class Member:
    role: str
    name: str
    port: int
    process: subprocess.Popen | None = None
    is_frozen: bool = False


class Deployment:
    def __init__(self, gateway, cluster, folder):
        self._gateway, self._cluster, self._folder = gateway, cluster, folder
        self.roles, self._is_stopped = gateway.roles, False
        self.members = [
            Member(role, f"{role.replace(' ', '-')}-{number}", free_port())
            for role in gateway.roles
            for number in (1, 2)
        ]
        self.urls = [f"http://127.0.0.1:{each.port}" for each in self.members if each.role == "web"]

    def __enter__(self):
        for member in self.members:
            self._start(member)
        return self

    def __exit__(self, *_):
        for member in self.members:
            self.kill(member)

    def _start(self, member):
        variables = {"TILLWATCH_WEB__PORT": str(member.port), "PGAPPNAME": member.name}
        log_file = self._folder / f"{member.name}.log"
        with log_file.open("a") as log:
            print(NEW_LIFE, file=log)
        member.process = self._gateway.launch(member.role, log_file, **variables)

    async def keep_running(self):
        while True:
            await asyncio.sleep(0.3)
            for member in self.members:
                if member.process.poll() is not None and not self._is_stopped:
                    self._start(member)

    @contextmanager
    def stopped(self):
        self._is_stopped = True
        for member in self.members:
            self.kill(member)
        try:
            yield
        finally:
            self._is_stopped = False

    async def at_work(self, role):
        """Those of its processes that are past starting up. A leading watcher comes first."""
        if self._is_stopped:
            return []
        try:
            async with await psycopg.AsyncConnection.connect(self._gateway.database_url) as db:
                found = await db.execute(
                    """
                    SELECT application_name FROM pg_stat_activity
                    LEFT JOIN pg_locks USING (pid)
                    GROUP BY application_name
                    HAVING count(DISTINCT pid) > 1 OR application_name LIKE 'web%'
                    ORDER BY bool_or(locktype = 'advisory' AND granted) DESC NULLS LAST, random()
                    """
                )
                names = [name for (name,) in await found.fetchall()]
        except psycopg.OperationalError:
            return []
        alive = {
            each.name: each
            for each in self.members
            if each.role == role and not each.is_frozen and each.process.poll() is None
        }
        return [alive[name] for name in names if name in alive]

    def kill(self, member):
        journal.info("%s is killed", member.name)
        member.process.kill()
        member.process.wait()

    async def freeze(self, member, seconds):
        process, member.is_frozen = member.process, True
        process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            process.send_signal(signal.SIGCONT)
            member.is_frozen = False

    def crash_database(self):
        """False if it is down already. The cluster's own guard starts it again."""
        server = self._cluster.server()
        if server is None:
            return False
        with suppress(psutil.NoSuchProcess):
            for process in (server, *server.children()):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        return True

    def surprises(self):
        """No fault of the run may end a role that has started, or leave a traceback."""
        for member in self.members:
            name = f"{member.name}.log"
            for life in (self._folder / name).read_text().split(NEW_LIFE):
                if "Traceback" in life:
                    errors = re.findall(r"[\w.]+(?:Error|Exception|Violation)\b.{0,100}", life)
                    yield Finding("no traceback", name, "".join(errors[-1:]))
                if last_words := re.search(r" INFO (?s:.*)^(tillwatch: The data.*)", life, re.M):
                    yield Finding("roles outlast the database", name, last_words[1])
