import shutil

import psutil
import psycopg
import pytest

from gateway.core.errors import SetupError
from gateway.infra.db.cluster import PrivateCluster
from tests.support.commands import is_alive
from tests.support.waiting import eventually


def test_a_backend_that_outlives_its_server_does_not_keep_the_next_from_starting(tmp_path, cluster):
    private = PrivateCluster(tmp_path)
    with (
        psycopg.connect(cluster, autocommit=True) as to_another_cluster,
        private.in_use(guarded=False) as url,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        connection.execute("CREATE TABLE kept AS SELECT 1")
        stuck = psutil.Process(connection.info.backend_pid)
        stuck.suspend()
        private.server().kill()
        eventually(lambda: not private.server())
        with private.in_use(guarded=False), psycopg.connect(url) as again:
            assert again.execute("TABLE kept").fetchall() == [(1,)]
        assert not is_alive(stuck)
        to_another_cluster.execute("SELECT")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    private = PrivateCluster(folder)
    with private.in_use(guarded=False):
        yield private, folder / "postgres" / "postmaster.pid"


def test_it_has_connections_for_many_networks_unless_the_operator_has_set_a_number(tmp_path):
    def allowed():
        with PrivateCluster(tmp_path).in_use(guarded=False) as url, psycopg.connect(url) as opened:
            return opened.execute("SHOW max_connections").fetchone()[0]

    assert allowed() == "300"
    config = tmp_path / "postgres" / "postgresql.conf"
    config.write_text(config.read_text().replace("connections = 300", "connections = 1000"))
    assert allowed() == "1000"


@pytest.fixture(params=["may see working folders", "as root in a container"])
def either_privilege(request, monkeypatch):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    if "container" in request.param:
        monkeypatch.setattr(psutil.Process, "cwd", deny)


@pytest.mark.usefixtures("either_privilege")
def test_a_copy_of_the_folder_does_not_take_the_original_s_server_for_its_own(running, tmp_path):
    private, pid_file = running
    (tmp_path / "postgres").mkdir()
    shutil.copy(pid_file, tmp_path / "postgres")
    assert private.server()
    assert PrivateCluster(tmp_path).server() is None


@pytest.mark.usefixtures("either_privilege")
def test_a_clock_that_has_jumped_does_not_hide_the_server(running, monkeypatch):
    private, _ = running
    server, started = private.server(), psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: started(process) + 3600)
    assert private.server().pid == server.pid


def test_a_server_in_single_user_mode_is_left_alone(running):
    private, pid_file = running
    server, written = private.server(), pid_file.read_text()
    # That mode writes its pid with a minus sign.
    pid_file.write_text(f"-{written}")
    try:
        with pytest.raises(SetupError, match="postgres --single"), private.in_use(guarded=False):
            pass
    finally:
        pid_file.write_text(written)
    assert is_alive(server)


def test_a_server_whose_pid_cannot_be_seen_is_used_and_not_doubled(running, monkeypatch):
    private, pid_file = running
    written = pid_file.read_text()
    monkeypatch.setattr(PrivateCluster, "server", lambda _: None)
    with private.in_use(guarded=False) as url, psycopg.connect(url):
        assert pid_file.read_text() == written
