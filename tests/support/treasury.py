"""A gateway that sweeps and pays out, on chains of its own, as it makes them mine."""

import os
import time
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import pyotp
from web3 import Web3

from gateway.clearing.payouts import hot_wallet
from gateway.clearing.sending import signers
from gateway.core import clock
from gateway.demo.dev_chain import TOKENS, call_data
from gateway.demo.setup import FIXED_RATES
from gateway.infra.installation.secrets import Vault
from gateway.stores.stores import load_store
from gateway.stores.wallets import confirm_wallet
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.faulty_node import FaultyNode
from tests.support.nodes.regtest import new_wallet, running_regtest
from tests.support.waiting import eventually

ODD_TOKENS = ("ODD", "FEE", "HID", "LIE")
LITECOIN = "litecoin-regtest"


def new_address():
    return Web3.to_checksum_address(os.urandom(20))


class Treasury:
    def __init__(self, gateway, chain, node, litecoin, tokens):
        self.gateway, self.chain, self.node, self.litecoin = gateway, chain, node, litecoin
        self.tokens = tokens

    def add_store(self, gas="1", hot=None, limits=(10_000, 500), **options):
        """With a cold wallet of its own. `hot` says what to put in a hot wallet."""
        cold = new_address()
        wallets = {"dev-a": cold, **({LITECOIN: new_wallet()} if self.litecoin else {})}
        shop = self.gateway.add_store(wallets, **options)
        shop.cold = cold
        self.fund(shop, gas, hot, limits)
        return shop

    def fund(self, shop, gas, hot, limits=(10_000, 500)):
        if hot is not None:
            self.set_limits(shop, *limits)
        # As the worker would within two seconds.
        self.run(lambda unit: signers.make_missing_keys(unit, self.vault("signing"), clock.now()))
        wanted = ["gas_wallet_address", *([] if hot is None else ["hot_wallet_address"])]
        eventually(lambda: all(map(self.books(shop, "ETH").get, wanted)))
        found = self.books(shop, "ETH")
        shop.gas, shop.hot = found["gas_wallet_address"], found["hot_wallet_address"]
        if gas:
            self.give(shop.gas, "ETH", gas)
        for asset, amount in (hot or {}).items():
            self.give(shop.hot, asset, amount)
        for asset, amount in (hot or {}).items():
            self.until_booked(shop, asset, hot_wallet=amount)

    def set_limits(self, shop, daily, approval):
        limits = hot_wallet.Limits(Decimal(daily), Decimal(approval))
        self.run(lambda unit: hot_wallet.store_limits(unit, shop.store_id, limits, clock.now()))

    def replace_wallet(self, shop):
        async def replace(unit):
            store, network = await load_store(unit, shop.store_id), self.gateway.catalog["dev-a"]
            await confirm_wallet(unit, store, network, new_address(), clock.now())

        self.run(replace)

    def know(self, shop, address):
        """Puts it in the address book."""
        self.gateway.sql(
            "INSERT INTO payee VALUES (%s, %s, 'dev-a', %s, 'Supplier', 'the tests', now())",
            f"pye_{os.urandom(8).hex()}",
            shop.store_id,
            address,
        )
        return address

    def run(self, work):
        return self.gateway.run(work)

    def give(self, address, asset, amount):
        if asset == "ETH":
            return self.chain.pay(address, asset, Decimal(amount))
        return self.call(asset, "mint(address,uint256)", address, int(Decimal(amount) * 10**6))

    def send_from(self, wallet, payee, asset, amount):
        """As any wallet, which is first given what it needs."""
        self.chain.rpc("anvil_impersonateAccount", wallet)
        self.give(wallet, "ETH", "1")
        if asset == "ETH":
            wei = int(Decimal(amount) * 10**18)
            return self.chain.send({"from": wallet, "to": payee, "value": wei})
        self.give(wallet, asset, amount)
        data = call_data("transfer(address,uint256)", payee, int(Decimal(amount) * 10**6))
        return self.chain.send({"from": wallet, "to": self.tokens[asset], "data": data})

    def call(self, asset, signature, *arguments):
        return self.chain.send({"to": self.tokens[asset], "data": call_data(signature, *arguments)})

    def pay(self, shop, amount, asset="USDC", paid=None, **fields):
        payment = shop.quoted(amount, asset=asset, **fields)
        quote = payment["quote"]
        payment["tx_hash"] = self.give(quote["address"], asset, paid or quote["amount"])
        return payment

    def held_by(self, address, asset):
        eth = self.chain.web3.eth
        if asset == "ETH":
            return Decimal(eth.get_balance(address)) / 10**18
        reply = eth.call(
            {"to": self.tokens[asset], "data": call_data("balanceOf(address)", address)}
        )
        return Decimal(int.from_bytes(reply)) / 10**6

    def sent_by(self, address):
        return self.chain.web3.eth.get_transaction_count(address)

    def books(self, shop, asset, network="dev-a"):
        return next(b for b in shop.items("/balance") if b["id"] == f"{network}:{asset}")

    def mining_until(self, probe, what=None, chain=None):
        """The chain goes on, as a real one would."""

        def mine_or_find():
            if found := probe():
                return found
            (chain or self.chain).mine()
            time.sleep(0.1)
            return None

        return eventually(mine_or_find, lambda: (what and what(), self.gateway.log[-3000:]))

    def until_booked(self, shop, asset, **accounts):
        def is_booked():
            books = self.books(shop, asset)
            return all(Decimal(books[name]) == Decimal(each) for name, each in accounts.items())

        self.mining_until(is_booked, lambda: (self.books(shop, asset), shop.items("/unswept")))

    def until_settled(self, shop, payment, *states, chain=None):
        def found():
            return shop.items("/settlement", reference_id=payment["reference_id"])[::-1]

        wanted = list(states or ["SUCCESS"])
        self.mining_until(lambda: [each["state"] for each in found()] == wanted, found, chain)
        return found()

    def until_state(self, shop, payout, state, chain=None):
        def read():
            return shop.get(f"/{payout['kind']}/{payout['id']}")

        return self.mining_until(lambda: (now := read())["state"] == state and now, read, chain)

    def approver(self, shop, role="operator"):
        """Someone with two-step sign-in."""
        person, secret = add_person(self.gateway, shop, role), pyotp.random_base32()
        person.totp = pyotp.TOTP(secret)
        ((person.id,),) = self.gateway.sql("SELECT id FROM account WHERE email = %s", person.email)
        sealed = self.vault("secret").seal(secret.encode(), person.id)
        self.gateway.sql(
            "UPDATE account SET sealed_totp_secret = %s WHERE id = %s", sealed, person.id
        )
        return person

    def vault(self, name):
        return Vault(bytes.fromhex(self.gateway.settings[f"{name}_key"]))

    def move_price(self, symbol, usd):
        with self.gateway.killed("worker"):
            self.gateway.settings["rates"]["fixed"][f"{symbol}/USD"] = str(usd)
            self.gateway.save_settings()
        sql = "SELECT usd = %s FROM rate WHERE symbol = %s ORDER BY since DESC LIMIT 1"
        eventually(lambda: self.gateway.sql(sql, usd, symbol) == [(True,)])

    def audit(self, *options):
        return tillwatch(self.gateway.config.parent, "audit", "--depth", "10", *options)

    def events(self, shop, family):
        return [each for each in shop.items("/event") if each["event"].startswith(family)]

    def failures(self, shop):
        sql = "SELECT id, step, error FROM failure WHERE store_id = %s AND status = 'open'"
        return self.gateway.sql(sql, shop.store_id)

    @contextmanager
    def not_mining(self):
        self.chain.rpc("evm_setAutomine", False)
        try:
            yield
        finally:
            self.chain.rpc("evm_setAutomine", True)

    @contextmanager
    def in_one_block(self):
        with self.not_mining():
            yield
            self.chain.mine()


@contextmanager
def running_treasury(
    folder, cluster, litecoin=False, signing=None, more_networks=(), stage=None, **section
):
    """`stage` is given the chain before the gateway starts, and adds to its section."""
    with ExitStack() as stack:
        chain = stack.enter_context(running_chain("dev-a", 31337))
        node = stack.enter_context(FaultyNode(chain.url))
        tokens = TOKENS | {symbol: chain.deploy("odd_token") for symbol in ODD_TOKENS}
        networks = {
            "dev-a": section_for(
                chain,
                rpc_url=node.url,
                block_seconds=0.2,
                sweep_threshold_usd=0,
                funds_check_seconds=0.5,
                tokens={name: {"contract": at, "decimals": 6} for name, at in tokens.items()},
            )
            | section
            | (stage(chain) if stage else {})
        }
        regtest = stack.enter_context(running_regtest(folder)) if litecoin else None
        if regtest:
            networks[LITECOIN] = section_for(regtest)
        networks.update(more_networks)
        fixed = FIXED_RATES | {f"{symbol}/USD": "1" for symbol in ODD_TOKENS}
        rates = {"sources": [], "fixed": fixed}
        own = {} if signing is None else {"signing": signing}
        gateway = Gateway(folder, new_database(cluster), networks, rates=rates, **own)
        stack.enter_context(gateway)
        yield Treasury(gateway, chain, node, regtest, tokens)
        assert "Traceback" not in gateway.log
