"""How the tests that hold for every family drive each one."""

from contextlib import contextmanager
from decimal import Decimal

from tests.support.nodes.regtest import new_wallet
from tests.support.nodes.vouchers import VoucherBank
from tests.support.treasury import new_address


class Family:
    """`chain` has a `name`, `pay(address, asset, amount)` and `mine(blocks)`."""

    # What most of the tests pay in.
    asset: str
    # What an order of 19.99 USD asks for, in each asset that is tried.
    asked: tuple[tuple[str, str], ...]
    # On a deposit's way: the blocks to mine, and the status and the confirmations that it then has.
    stages: tuple[tuple[int, str, int], ...]
    # Whether a deposit may be told of once more, as it waits for a second opinion.
    has_second_opinion = False

    def __init__(self, treasury, node):
        self.chain = node

    @staticmethod
    @contextmanager
    def running(folder):
        """Yields its node and its sections of the config, unless the treasury has them already."""
        yield None, {}

    def new_wallet(self):
        raise NotImplementedError

    def new_payee(self):
        return self.new_wallet()

    def pay(self, payment, amount=None):
        quote = payment["quote"]
        return self.chain.pay(quote["address"], quote["asset"], Decimal(amount or quote["amount"]))

    def lose(self, tx_hash):
        """Takes back a transaction that is not yet confirmed."""
        self.chain.lose(tx_hash)

    def check_requote(self, first, second):
        """Of the quotes for 100 USD and, once 30 are paid, for the rest."""
        assert first["address"] == second["address"]


class Evm(Family):
    asset = "USDC"
    asked = (("ETH", "0.009995"), ("USDC", "19.99"), ("USDT", "19.99"))
    stages = ((1, "confirming", 2),)

    def __init__(self, treasury, node):
        self.chain = treasury.chain

    def new_wallet(self):
        return new_address()

    def lose(self, tx_hash):
        self.chain.drop(tx_hash)


class Litecoin(Family):
    asset = "LTC"
    asked = (("LTC", "0.1999"),)
    stages = ((0, "seen", 0), (2, "confirming", 2))

    def __init__(self, treasury, node):
        self.chain = treasury.litecoin

    def new_wallet(self):
        return new_wallet()

    def new_payee(self):
        return self.chain.rpc("getnewaddress")

    def lose(self, tx_hash):
        self.chain.rpc("sendrawtransaction", self.chain.rival_of(tx_hash))


class Vouchers(Family):
    asset = "USDC"
    asked = (("USDC", "19.99"),)
    stages = ((0, "seen", 0),)
    has_second_opinion = True

    @staticmethod
    @contextmanager
    def running(folder):
        with VoucherBank() as bank:
            yield bank, {bank.name: bank.section()}

    def new_wallet(self):
        return self.chain.new_address()

    def check_requote(self, first, second):
        asked = [self.chain.units_asked[quote["address"]] for quote in (first, second)]
        assert asked == [100 * 10**6, 70 * 10**6]


FAMILIES = {
    "evm": Evm,
    "litecoin": Litecoin,
    "vouchers": Vouchers,
}
