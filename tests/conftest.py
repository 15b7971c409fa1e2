import gc
from collections import defaultdict

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from gateway.infra.db.cluster import PrivateCluster
from gateway.networks.evm import calls
from gateway.roles.runtime import OBJECTS_BETWEEN_COLLECTIONS
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.outside.servers import Receiver
from tests.support.waiting import eventually

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
Gateway.forks_roles = True
# It puts back the recursion limit, which importing web3 has lifted.
calls.load_libraries()

_LONGEST = ("test_payouts", "test_clearing_crashes", "test_restore", "test_openapi")
# Files whose tests keep a core busy, where most of the others wait half of the time.
_BUSY = (
    *("fuzz/*", "unit/*", "unit/*/*", "test_torture.py", "test_commands.py", "test_glamsterdam.py"),
    *("browser/test_lightning.py", "browser/test_situations.py", "browser/test_unmatched.py"),
)
_CLUSTER_SETTINGS = {
    # Otherwise the database of every past test gets a visit each minute.
    "autovacuum_naptime": "1d",
    # The plans that a gateway settles on in time, without the five that are made first.
    "plan_cache_mode": "force_generic_plan",
    # These guard only against a power cut.
    "fsync": "off",
    "full_page_writes": "off",
}


def _lasting_needs(item):
    """Without the fixtures of a file's own, which may have the same names."""
    found = item._fixtureinfo.name2fixturedefs
    return {name for name in found if found[name][-1].scope in ("package", "session")}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Decides which tests go to one worker together, and in which order."""
    needs = defaultdict(set)
    for item in items:
        needs[item.path].update(_lasting_needs(item))
    # One worker runs these in turn, so that the cores are neither crowded at first nor idle later.
    # It also has all that need the demo, which takes long to start.
    busy = {path for path in needs if "demo" in needs[path] or any(map(path.match, _BUSY))}
    for item in items:
        group = "busy" if item.path in busy else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))

    def place(item):
        # The longest go first, so that no worker is left running alone at the end. The demo and
        # the shared gateway poll from their first use on, so they are started as late as can be.
        need = needs[item.path]
        if item.path in busy:
            return 0, "browser" in need, "demo" in need
        is_long = item.path.stem in _LONGEST
        return 1, "shared_gateway" in need, "browser" not in need, not is_long

    def family_of(item):
        return item.callspec.params.get("family", "") if hasattr(item, "callspec") else ""

    # A family's tests follow each other, as only its own watcher runs meanwhile.
    files = {path: number for number, path in enumerate(needs)}
    items.sort(key=lambda item: (place(item), files[item.path], family_of(item)))


def pytest_collection_finish():
    # The collector would otherwise walk all that was imported, again and again.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def _configure(cluster_url, settings):
    with psycopg.connect(cluster_url, autocommit=True) as admin:
        for name, value in settings.items():
            admin.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        admin.execute("SELECT pg_reload_conf()")
        eventually(lambda: admin.execute("SHOW fsync").fetchone() == (settings["fsync"],))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with PrivateCluster(tmp_path_factory.mktemp("cluster")).in_use() as url:
        _configure(url, _CLUSTER_SETTINGS)
        yield url


@pytest.fixture
def durable_cluster(cluster):
    """For a test that goes by the exit status of `doctor`, to which fsync = off is a fault."""
    _configure(cluster, {"fsync": "on"})
    yield
    _configure(cluster, {"fsync": "off"})


@pytest.fixture
def database_url(cluster):
    return new_database(cluster)


@pytest.fixture(scope="session")
def chain():
    with running_chain("dev-a", 31337) as running:
        yield running


@pytest.fixture(scope="session")
def other_chain():
    with running_chain("dev-b", 31338) as running:
        yield running


@pytest.fixture(scope="session")
def shared_gateway(tmp_path_factory, cluster, chain, other_chain):
    networks = {each.name: section_for(each) for each in (chain, other_chain)}
    networks[other_chain.name] |= {"fast_confirmations": 2, "idle_poll_seconds": 0.6}
    webhooks = {
        "allow": ["127.0.0.0/8"],
        "progress_retry_seconds": [0.1, 0.1],
        "retry_seconds": [0.1, 0.1, 1800, 3600],
        # An early attempt each minute would add to those that tests count.
        "early_retry_seconds": 3600,
    }
    folder = tmp_path_factory.mktemp("gateway")
    with Gateway(folder, new_database(cluster), networks, webhooks=webhooks) as running:
        yield running


@pytest.fixture
def gateway(shared_gateway):
    """Tests share it, and keep apart by having a store each."""
    start = len(shared_gateway.log)
    yield shared_gateway
    log = shared_gateway.log[start:]
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def shop(gateway):
    return gateway.add_store()


@pytest.fixture
def receiver(shop):
    with Receiver() as running:
        yield shop.subscribe(running)
        shop.http.delete(f"/webhook-endpoint/{running.endpoint_id}")
