import pytest
from hypothesis import HealthCheck, settings

from gateway.infra.db.cluster import PrivateCluster
from gateway.networks.evm import calls
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.outside.servers import Receiver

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

# The longest go first, so that no worker is left running alone at the end.
_LONGEST = ("test_torture", "test_payouts", "test_clearing_crashes", "test_commands")


def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: (item.path.parent.name != "browser", item.path.stem not in _LONGEST)
    )


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with PrivateCluster(tmp_path_factory.mktemp("cluster")).in_use() as url:
        yield url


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
    networks[other_chain.name]["fast_confirmations"] = 2
    webhooks = {
        "allow": ["127.0.0.0/8"],
        "progress_retry_seconds": [0.1, 0.1],
        "retry_seconds": [0.1, 0.1, 1800, 3600],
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
