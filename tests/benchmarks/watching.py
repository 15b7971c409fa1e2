"""The real `watch` process on real Ethereum blocks, replayed over HTTP."""

import time
from contextlib import contextmanager
from functools import partial
from statistics import median

import psutil
import psycopg
import pytest
from web3 import HTTPProvider, Web3

from tests.benchmarks.harness.processes import serving
from tests.support.gateway import Gateway, new_database
from tests.support.shared_data import shared_file
from tests.support.waiting import eventually
from watchers.evm.movements import TRANSFER_TOPIC

FIRST_HEIGHT = 0x1000_0000
ISSUED_PREFIX = "0x" + 32 * "d"
A_DAY_OF_FAST_BLOCKS = 86_400 * 4

ISSUE_ADDRESSES = """
    INSERT INTO deposit_address (
        scope, match_key, address, payment_id, wallet_id, index, derivation, issued_at
    )
    SELECT %(scope)s, key, key, 'pay_' || n, 'wallet', n, '{}', now() - interval '90 days'
    FROM generate_series(0, %(count)s - 1) AS n, LATERAL (
        SELECT CASE WHEN n < 1000 THEN %(prefix)s || lpad(to_hex(n), 8, '0')
                    ELSE left(%(prefix)s, -32) || left(encode(sha256(n::text::bytea), 'hex'), 40)
               END AS key
    ) AS made
"""


def issue_addresses(connection, scope, prefix, count):
    connection.execute(ISSUE_ADDRESSES, {"scope": scope, "prefix": prefix, "count": count})
    connection.execute("VACUUM ANALYZE")
    connection.execute("CHECKPOINT")


class Watched:
    def __init__(self, gateway, node_url, connection):
        self.web3 = Web3(HTTPProvider(node_url, {"proxies": {"http": ""}}))
        self.tokens = [token.contract for token in gateway.catalog["ethereum"].tokens.values()]
        self.process = psutil.Process(gateway.processes["watch ethereum"].pid)
        self.peak_bytes = 0
        self._connection = connection

    def node(self, method, *params):
        return self.web3.manager.request_blocking(method, list(params))

    def height(self):
        self.peak_bytes = max(self.peak_bytes, self.process.memory_info().rss)
        return self._connection.execute("SELECT max(height) FROM tip").fetchone()[0] or 0

    def transfers(self):
        return self._connection.execute("SELECT count(*) FROM transfer").fetchone()[0]

    def catch_up(self, blocks, delay=0):
        """Blocks a second, from the head's jump until the last block is stored."""
        before, started = self.transfers(), time.perf_counter()
        head = self.node("bench_set", blocks, 0, delay)
        eventually(lambda: self.height() == head)
        rate = blocks / (time.perf_counter() - started)
        assert self.transfers() - before == blocks, self.transfers() - before
        return rate

    def web3_loop(self, blocks=100):
        started = time.perf_counter()
        for height in range(FIRST_HEIGHT, FIRST_HEIGHT + blocks):
            block = self.web3.eth.get_block(height, full_transactions=True)
            wanted = {
                "blockHash": block["hash"],
                "address": self.tokens,
                "topics": [TRANSFER_TOPIC],
            }
            self.web3.eth.get_logs(wanted)
        return blocks / (time.perf_counter() - started)

    def calls_per_block(self, blocks=1000):
        _, before = self.node("bench_state")
        self.catch_up(blocks)
        return (self.node("bench_state")[1] - before) / blocks


@contextmanager
def watching(folder, cluster, addresses):
    folder = folder / f"watch-{addresses}"
    folder.mkdir()
    database_url = new_database(cluster)
    with (
        serving("replay_node") as url,
        psycopg.connect(database_url, autocommit=True) as connection,
    ):
        issue_addresses(connection, "evm", ISSUED_PREFIX, addresses)
        section = {
            "rpc_url": url,
            "source": "blocks",
            "poll_seconds": 0.1,
            # The replay has no balances, so every deposit would be searched for as swept.
            "reconcile_seconds": 3600,
            "confirmations": 12,
            "max_head_age_seconds": 0,
        }
        gateway = Gateway(folder, database_url, {"ethereum": section})
        gateway.start("watch ethereum")
        try:
            watched = Watched(gateway, url, connection)
            eventually(lambda: watched.height() == FIRST_HEIGHT, lambda: gateway.log)
            watched.catch_up(500)
            yield watched
        finally:
            gateway.kill("watch ethereum")


def run(folder, cluster, report):
    try:
        shared_file("ethereum/rpc/block-18000000.json")
    except pytest.skip.Exception as absent:
        print(f"The watcher is not timed: {absent}")
        return
    with watching(folder, cluster, 1000) as few, watching(folder, cluster, 1_000_000) as many:
        ours = partial(few.catch_up, 2000)
        report.compare(
            "Catch-up in blocks, against the web3.py loop", ours, few.web3_loop, at_least=15
        )
        report.compare(
            "A block at 1,000,000 addresses, against 1,000",
            lambda: 1e6 / many.catch_up(2000),
            lambda: 1e6 / few.catch_up(2000),
            unit=" us",
            at_most=1.2,
        )
        for name, watched in (("1,000", few), ("1,000,000", many)):
            report.state(
                f"Calls a block in catch-up at {name} addresses", f"{watched.calls_per_block():.2f}"
            )

        minutes = A_DAY_OF_FAST_BLOCKS / (many.catch_up(2000, delay=0.1) - 4) / 60
        report.state(
            "A day of 0.25 s blocks at 100 ms, from 2,000",
            f"{minutes:.0f} min",
            minutes < 60,
            "< 60",
        )
        many.node("bench_set", 0, 4, 0.1)
        behind = [
            time.sleep(0.25) or many.node("bench_state")[0] - many.height() for _ in range(60)
        ]
        figure = f"{median(behind):.0f}, {max(behind)}"
        report.state("  blocks behind its head: median, most", figure, max(behind) <= 12, "<= 12")
        megabytes = many.peak_bytes / 1e6
        report.state(
            "Peak RSS at 1,000,000 addresses", f"{megabytes:.0f} MB", megabytes < 250, "< 250"
        )
