"""The real gateway, with each role in a process of its own."""

import asyncio
import os
import secrets
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import httpx
import psycopg
import tomlkit
import uvloop
from psycopg.conninfo import make_conninfo

from gateway.core import clock
from gateway.demo.dev_chain import DevChain
from gateway.demo.litecoin_chain import LitecoinChain
from gateway.demo.run import free_port
from gateway.demo.setup import FIXED_RATES
from gateway.infra.db.database import Database
from gateway.infra.db.schema_listing import LISTING_FILE
from gateway.networks.catalog import Catalog
from gateway.operations.backups.recovery_key import new_recovery_key, public_half
from gateway.roles.supervisor import tillwatch_command, with_config
from gateway.stores.api_keys import NewKey, create_api_key
from gateway.stores.stores import NewStore, create_store, load_store
from gateway.stores.wallets import confirm_wallet
from tests.support.forked import start_command
from tests.support.list_schema import REGENERATE, migrated_listing
from tests.support.shop import Shop
from tests.support.waiting import eventually

RECOVERY_KEY = new_recovery_key()


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("TILLWATCH_")}


def new_database(cluster_url):
    return make_conninfo(cluster_url, dbname=_copy(cluster_url, _migrated(cluster_url)))


def copy_database(cluster_url, name):
    return make_conninfo(cluster_url, dbname=_copy(cluster_url, name))


def empty_database(cluster_url):
    return make_conninfo(cluster_url, dbname=_copy(cluster_url, "template1"))


@cache
def _migrated(cluster_url):
    """Copying a database takes an eighth of the time that migrating one does."""
    name = _copy(cluster_url, "template1")
    url = make_conninfo(cluster_url, dbname=name)
    assert migrated_listing(url) == LISTING_FILE.read_text(), f"Run: {REGENERATE}"
    return name


def _copy(cluster_url, template):
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(cluster_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return name


def in_database(url, work):
    """Runs `work(unit)` as the gateway would."""

    async def run():
        async with Database(url) as database:
            return await database.run(work)

    return in_a_loop(run())


def in_a_loop(work):
    # On a thread of its own, as Playwright keeps a loop running on this one.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(uvloop.run, work).result()


class KeptDatabase:
    """As `in_database`, without a new connection each time, which costs more than most work."""

    def __init__(self, url):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._database = self._wait_for(Database(url).__aenter__())

    def _wait_for(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def run(self, work):
        # A test may have had the server end the connection.
        self._wait_for(self._database._pool.check())
        return self._wait_for(self._database.run(work))

    def close(self):
        self._wait_for(self._database.__aexit__())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def section_for(chain, **changes):
    section = {**chain.config_section(confirmations=3, block_seconds=1), "poll_seconds": 0.2}
    if "sweep_threshold_usd" in section:
        # Tests that are not about clearing get no sweeps, and no alerts about gas.
        section |= {"sweep_threshold_usd": 10**11, "funds_check_seconds": 3600}
        section |= {"source": "balances", "idle_poll_seconds": 0.2}
    return section | changes


class Gateway:
    # The benchmarks and the simulation start theirs as an operator would.
    forks_roles = False

    def __init__(self, folder, database_url, networks, **settings):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.database_url = database_url
        self.config = folder / "tillwatch.toml"
        self.log_file = folder / "gateway.log"
        self.catalog = Catalog(networks)
        self.roles = ["worker", "web", *(f"watch {name}" for name in networks)]
        self.processes = {}
        self._idle_connections, self._idle_databases = [], []
        self.settings = {
            "public_url": self.url,
            "database_url": database_url,
            "secret_key": secrets.token_hex(32),
            "signing_key": secrets.token_hex(32),
            "recovery_public_key": public_half(RECOVERY_KEY),
            "lease_seconds": 2,
            "web": {"port": port},
            "webhooks": {"allow": ["127.0.0.0/8"]},
            "rates": {"sources": [], "fixed": FIXED_RATES},
            # Many stores share a gateway, and tests that are not about these must not meet them.
            "signing": {"daily_ceiling_usd": 10**9, "daily_fee_ceiling_usd": 10**9},
            "networks": networks,
            **settings,
        }
        self.save_settings()

    def save_settings(self):
        self.config.write_text(tomlkit.dumps(self.settings))

    def __enter__(self):
        self.start(*self.roles)
        try:
            self.wait_until_up()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind, *_):
        self.kill(*self.processes)
        if kind:
            print(self.log[-20_000:])

    @property
    def log(self):
        return self.log_file.read_text()

    def spawn(self, role, under=()):
        with self.log_file.open("a") as log:
            command = [*under, *tillwatch_command(self.config, *role.split())]
            return subprocess.Popen(command, stdout=log, stderr=log, env=clean_environment())

    def start(self, *roles):
        for role in roles:
            self.processes[role] = self.launch(role, self.log_file)

    def launch(self, role, log_file, **variables):
        arguments = with_config(self.config, *role.split())
        return start_command(arguments, clean_environment() | variables, log_file, self.forks_roles)

    def kill(self, *roles):
        for idle in self._idle_connections, self._idle_databases:
            while idle:
                idle.pop().close()
        for role in roles:
            process = self.processes.pop(role)
            process.kill()
            process.wait()

    def watch_only(self, *networks):
        wanted = [f"watch {name}" for name in networks]
        self.kill(*(role for role in self.roles[2:] if role in self.processes.keys() - wanted))
        self.start(*(role for role in wanted if role not in self.processes))

    @contextmanager
    def killed(self, *roles):
        self.kill(*roles)
        try:
            yield
        finally:
            self.start(*roles)
            self.wait_until_up()

    def wait_until_up(self):
        def is_up():
            assert all(process.poll() is None for process in self.processes.values()), self.log
            try:
                return httpx.get(f"{self.url}/livez", trust_env=False, verify=False)
            except httpx.TransportError:
                return False

        eventually(is_up)

    def sql(self, statement, *params):
        with self._connection() as connection, connection.transaction():
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description is not None else None

    @contextmanager
    def _connection(self):
        """Kept while roles run, as tests poll and connecting costs ten times what a query does."""
        try:
            connection = self._idle_connections.pop()
            connection.execute("")
        except (IndexError, psycopg.OperationalError):
            connection = psycopg.connect(self.database_url, autocommit=True, prepare_threshold=None)
        try:
            yield connection
        finally:
            if self.processes:
                self._idle_connections.append(connection)
            else:
                connection.close()

    def run(self, work):
        """Runs `work(unit)` as the gateway would."""
        if not (self.processes and self.forks_roles):
            return in_database(self.database_url, work)
        try:
            database = self._idle_databases.pop()
        except IndexError:
            database = KeptDatabase(self.database_url)
        try:
            return database.run(work)
        finally:
            self._idle_databases.append(database)

    def add_store(self, wallets=None, wait=True, **options):
        """`wallets` maps networks to wallets; by default every network gets the demo's."""
        if wallets is None:
            wallets = {
                name: DevChain.wallet if network.family == "evm" else LitecoinChain.wallet
                for name, network in self.catalog.items()
            }
        new = NewStore(**{"name": "Test Shop", "livemode": False, **options})

        async def create(unit):
            store = await load_store(unit, await create_store(unit, new, clock.now()))
            for name, text in wallets.items():
                network = self.catalog[name]
                await confirm_wallet(unit, store, network, network.read_wallet(text), clock.now())
            return store.id, await create_api_key(
                unit, store.id, store.livemode, NewKey("Tests", "full", "the tests"), clock.now()
            )

        store_id, api_key = self.run(create)
        shop = Shop(self.url, api_key, store_id)
        if wait:
            # Asked of the database first, as the API would remember a "not yet" for a second.
            checks = "SELECT FROM wallet_check JOIN wallet ON id = wallet_id WHERE store_id = %s"
            checked = [name for name in wallets if self.catalog[name].needs_wallet_check]
            eventually(lambda: len(self.sql(checks, store_id)) >= len(checked), lambda: self.log)
            eventually(lambda: self.sql("SELECT FROM rate LIMIT 1") != [])
            eventually(lambda: all(shop.network(name)["offered"] for name in wallets))
        return shop

    def expire_now(self, payment):
        sql = "UPDATE payment SET expires_at = now(), review_at = now() WHERE id = %s"
        self.sql(sql, payment["reference_id"])

    def settle(self, chain):
        """Returns once the gateway has drawn every conclusion from the chain as it is now."""
        began = clock.now()
        synced = "SELECT true FROM tip WHERE network = %s AND synced_at > %s"
        eventually(lambda: self.sql(synced, chain.name, began), lambda: self.log)
        eventually(lambda: not self.sql("SELECT true FROM chain_change"), lambda: self.log)
