import psutil
import psycopg

from gateway.infra.cluster import PrivateCluster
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
