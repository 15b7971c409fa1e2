"""The private PostgreSQL cluster, for a gateway with no `database_url`.

Every process that uses it holds a shared file lock. The first one in starts the server,
any of them starts it again if it dies, and the last one out stops it. The kernel drops
the locks of a killed process, so there is nothing to clean up by hand.
"""

import errno
import fcntl
import hashlib
import logging
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil

from gateway.core.errors import SetupError
from gateway.infra.host.programs import postgres_folders
from gateway.infra.host.settings import Settings

log = logging.getLogger(__name__)

SOCKET_FILE = ".s.PGSQL.5432"
MAX_SOCKET_PATH_BYTES = 100
START_SECONDS = 600
STALE_BACKEND_SECONDS = 15
WAL_SEGMENT_BYTES = 16 * 2**20

SERVER_SETTINGS = """
# Set by Tillwatch. The socket is in this folder, which only its owner can enter.
listen_addresses = ''
port = 5432
unix_socket_directories = '.'
shared_buffers = 256MB
max_wal_size = 2GB
log_checkpoints = off
# A failed statement would be logged with customers' details.
log_min_error_statement = panic
log_error_verbosity = terse
"""


@contextmanager
def database_url(settings: Settings, guarded: bool = True) -> Iterator[str]:
    """The URL of a database that is kept running until the block ends.

    The guard is a thread. A process that forks can have none, and leaves that to its children.
    """
    if settings.database_url:
        yield settings.database_url
    else:
        with PrivateCluster(settings.data_path).in_use(guarded) as url:
            yield url


class PrivateCluster:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._folder = data_dir / "postgres"
        self._log_file = data_dir / "postgres.log"

    @contextmanager
    def in_use(self, guarded: bool = True) -> Iterator[str]:
        self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        done = threading.Event()
        guard = threading.Thread(target=self._keep_running, args=(done,), daemon=True)
        with (self._data_dir / "postgres.users").open("w") as users:
            try:
                with self._exclusively():
                    fcntl.flock(users, fcntl.LOCK_SH)
                    self._start()
                if guarded:
                    guard.start()
                yield f"postgresql://tillwatch@/postgres?port=5432&host={quote(self._socket_dir())}"
            finally:
                done.set()
                with self._exclusively(), suppress(BlockingIOError):
                    fcntl.flock(users, fcntl.LOCK_UN)
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._stop()
                    fcntl.flock(users, fcntl.LOCK_UN)

    def server(self) -> psutil.Process | None:
        return None if self._is_in_single_user_mode() else self._holder()

    def _is_in_single_user_mode(self) -> bool:
        return "".join(self._pid_file_lines()).startswith("-") and self._holder() is not None

    def _holder(self) -> psutil.Process | None:
        """The process that the pid file names, if it is this cluster's.

        After a reboot the number may be anyone's, and in a copy of the folder it is the original's.
        """
        try:
            pid, _, started, *rest = self._pid_file_lines()
            process = psutil.Process(abs(int(pid)))
            if process.status() == psutil.STATUS_ZOMBIE or process.name() != "postgres":
                return None
            try:
                is_ours = self._folder.samefile(process.cwd())
            except (psutil.AccessDenied, OSError):
                # As for root in a container. Clocks can jump, so the time decides only until
                # the server is ready.
                is_young = process.create_time() < int(started) + 60
                is_ours = self._answers() or (is_young and "ready" not in "".join(rest[4:]))
            return process if is_ours else None
        except (ValueError, psutil.Error):
            return None

    def _is_up(self) -> bool:
        """A server in another container on the same folder has no pid that can be seen here."""
        return bool(self.server()) or self._answers()

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(f"{self._socket_dir()}/{SOCKET_FILE}") in (0, errno.EAGAIN)

    def _pid_file_lines(self) -> list[str]:
        try:
            return (self._folder / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return []

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        with (self._data_dir / "postgres.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _keep_running(self, done: threading.Event) -> None:
        while not done.wait(1):
            try:
                if self._is_up():
                    continue
                with self._exclusively():
                    if not done.is_set() and not self._is_up():
                        log.warning("PostgreSQL has stopped; starting it again")
                        self._start()
            except (SetupError, OSError) as error:
                log.error("%s", error)

    def _start(self) -> None:
        if not self._folder.exists():
            self._create()
        if self._is_in_single_user_mode():
            raise SetupError(f"{self._folder} is in use by `postgres --single`.")
        # The backends of a killed server take a moment to go, and block a new one till then.
        deadline = time.monotonic() + STALE_BACKEND_SECONDS
        while not self._is_up():
            self._kill_orphans()
            self._allow_more_connections()
            # PostgreSQL takes a dead server that nobody has reaped for a living one.
            for stale in ("postmaster.pid", f"{SOCKET_FILE}.lock"):
                (self._folder / stale).unlink(missing_ok=True)
            if self._run(self._folder, "pg_ctl", "start", "--timeout", str(START_SECONDS)):
                return
            # Its log could not say so.
            if (free := shutil.disk_usage(self._folder).free) < WAL_SEGMENT_BYTES:
                raise SetupError(
                    f"PostgreSQL did not start, and the disk of {self._folder} is full: "
                    f"{free // 2**20} MB are left. Make room."
                )
            if time.monotonic() > deadline:
                raise SetupError(f"PostgreSQL did not start. See {self._log_file}")
            time.sleep(0.5)
        deadline = time.monotonic() + START_SECONDS
        while "starting" in self._pid_file_lines()[7:] and time.monotonic() < deadline:
            time.sleep(0.1)

    def _allow_more_connections(self) -> None:
        """Each network's watcher may open ten. A number that the operator has chosen stands."""
        # If the file cannot be opened, PostgreSQL is about to say why.
        with suppress(OSError), (self._folder / "postgresql.conf").open("r+b") as config:
            text = config.read()
            config.seek(0)
            # The length is the same, so a kill leaves the file whole.
            config.write(text.replace(b"\nmax_connections = 100\t", b"\nmax_connections = 300\t"))

    def _kill_orphans(self) -> None:
        """One that waits for a lock of a killed backend never notices that the server is gone."""
        folder = str(self._folder.resolve())
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == "postgres" and process.cwd() == folder:
                    process.kill()

    def _stop(self) -> None:
        if self.server():
            self._run(self._folder, "pg_ctl", "stop", "--mode", "fast")

    def _create(self) -> None:
        # Built aside, so that a kill half-way leaves no broken cluster.
        draft = self._folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if os.geteuid() == 0:
            account = _unprivileged_account()
            os.chown(draft, account.pw_uid, account.pw_gid)
        options = ["--username=tillwatch", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if not self._run(draft, "initdb", *options, "--data-checksums"):
            raise SetupError(f"PostgreSQL could not create its files. See {self._log_file}")
        with (draft / "postgresql.conf").open("a") as config:
            config.write(SERVER_SETTINGS)
            config.flush()
            os.fsync(config.fileno())
        draft.rename(self._folder)

    def _run(self, folder: Path, program: str, *arguments: str) -> bool:
        handle = os.open(folder, os.O_RDONLY)
        try:
            location = str(folder)
            as_owner: dict[str, Any] = {}
            if os.geteuid() == 0:
                # PostgreSQL refuses to run as root, and its user may not be let through the
                # parent folders. An open handle gets it there with no permission loosened.
                owner = folder.stat()
                location = f"/proc/self/fd/{handle}" if Path("/proc/self").exists() else location
                as_owner = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
            with self._log_file.open("a") as output:
                finished = subprocess.run(
                    [self._programs() / program, "--pgdata", location, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C"},
                    pass_fds=[handle],
                    start_new_session=True,
                    **as_owner,
                )
        finally:
            os.close(handle)
        return finished.returncode == 0

    def _programs(self) -> Path:
        """The version that wrote the cluster, as no other can open it."""
        folders = postgres_folders()
        if not self._folder.exists():
            return folders[0]
        version = (self._folder / "PG_VERSION").read_text().strip()
        for folder in folders:
            reply = subprocess.check_output([folder / "pg_ctl", "--version"], text=True, cwd="/")
            if f"(PostgreSQL) {version}" in reply:
                return folder
        raise SetupError(f"{self._folder} needs PostgreSQL {version}, which is not installed.")

    def _socket_dir(self) -> str:
        """The cluster's folder, by way of a short link if its path is too long for a socket."""
        folder = str(self._folder)
        if (
            len(os.fsencode(self._folder / SOCKET_FILE)) < MAX_SOCKET_PATH_BYTES
            and "," not in folder
        ):
            return folder
        links = Path(tempfile.gettempdir()) / f"tillwatch-{os.geteuid()}"
        links.mkdir(mode=0o700, exist_ok=True)
        status = links.lstat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise SetupError(f"{links} is not private. Remove it, or use a shorter data_dir.")
        link = links / hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
        with suppress(FileExistsError):
            link.symlink_to(folder)
        return str(link)


def _unprivileged_account() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
