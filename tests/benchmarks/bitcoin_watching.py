"""The real `watch` process on a real Bitcoin block, replayed over HTTP."""

import time
from contextlib import contextmanager

import psutil
import psycopg
import pytest
from bitcoin.rpc import Proxy

from gateway.core import clock
from tests.benchmarks.harness.processes import serving
from tests.benchmarks.harness.stock import FEW, MANY
from tests.benchmarks.watching import issue_addresses
from tests.support.gateway import Gateway, new_database
from tests.support.shared_data import shared_file
from tests.support.waiting import eventually

RECORDED_BLOCK = "bitcoin/mainnet-702861.raw"
# Its blocks have Bitcoin's format.
NETWORK = "litecoin-regtest"
ISSUED_PREFIX = "0014" + 32 * "d"


class Watched:
    def __init__(self, gateway, node_url, connection):
        self.gateway, self._url, self._connection = gateway, node_url, connection
        self._process = psutil.Process(gateway.processes[f"watch {NETWORK}"].pid)
        self.peak_bytes = 0

    @property
    def node(self):
        return Proxy(self._url)

    def tip(self, column):
        self.peak_bytes = max(self.peak_bytes, self._process.memory_info().rss)
        found = self._connection.execute(f"SELECT {column} FROM tip WHERE synced_at IS NOT NULL")
        return next((value for (value,) in found), None)

    def catch_up(self, blocks=16):
        """Milliseconds a block, from the head's jump until the last block is stored."""
        head, started = self.node.call("bench_mine", blocks), time.perf_counter()
        eventually(lambda: self.tip("height") == head)
        milliseconds = 1000 * (time.perf_counter() - started) / blocks
        found = "SELECT FROM transfer WHERE block_height > %s"
        assert self._connection.execute(found, [head - blocks]).rowcount == blocks
        return milliseconds

    def library_loop(self, blocks=4):
        node, started = self.node, time.perf_counter()
        for height in range(1, blocks + 1):
            node.getblock(node.getblockhash(height))
        return 1000 * (time.perf_counter() - started) / blocks

    def read_mempool(self, count=20_000):
        """Transactions a second."""
        self._replace_mempool(0)
        return count / self._replace_mempool(count)

    def library_mempool_loop(self, count=2000):
        node, started = self.node, time.perf_counter()
        for txid in node.getrawmempool()[:count]:
            node.getrawtransaction(txid)
        return count / (time.perf_counter() - started)

    def _replace_mempool(self, count):
        self.node.call("bench_fill_mempool", count)
        filled_at = clock.now()
        eventually(lambda: self.tip("synced_at") > filled_at)
        return (clock.now() - filled_at).total_seconds()


@contextmanager
def watching(folder, cluster, addresses):
    folder = folder / f"watch-bitcoin-{addresses}"
    folder.mkdir()
    database_url = new_database(cluster)
    with (
        serving("bitcoin_replay_node") as url,
        psycopg.connect(database_url, autocommit=True) as connection,
    ):
        issue_addresses(connection, NETWORK, ISSUED_PREFIX, addresses)
        url = url.replace("//", "//any:one@") + "/"
        section = {"rpc_url": url, "poll_seconds": 0.1}
        gateway = Gateway(folder, database_url, {NETWORK: section})
        # The deposits are of no payment, which a worker would complain of.
        gateway.roles.remove("worker")
        with gateway:
            watched = Watched(gateway, url, connection)
            eventually(lambda: watched.tip("height"), lambda: gateway.log)
            yield watched


def run(folder, cluster, report):
    try:
        shared_file(RECORDED_BLOCK)
    except pytest.skip.Exception as absent:
        print(f"The watcher is not timed: {absent}")
        return
    with watching(folder, cluster, FEW) as few, watching(folder, cluster, MANY) as many:
        options = {"rounds": 3, "unit": " ms"}
        name = "A block, against python-bitcoinlib's getblock"
        report.compare(name, few.catch_up, few.library_loop, at_most=1, **options)
        name = f"A block at {MANY:,} addresses, against {FEW:,}"
        report.compare(name, many.catch_up, few.catch_up, at_most=1.2, **options)
        name = "A mempool, against its getrawtransaction"
        report.compare(name, many.read_mempool, many.library_mempool_loop, rounds=3, at_least=2)
        size = many.peak_bytes / 1e6
        report.state(f"Peak RSS at {MANY:,} addresses", f"{size:.0f} MB", size < 250, "< 250")
