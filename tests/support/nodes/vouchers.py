"""A family as unlike the real ones as the boundary allows, and the server that it is read from.

It has no blocks, each quote gets a new voucher to pay, and its addresses and hashes differ only in
their letter case. Importing this registers it.
"""

from decimal import Decimal
from functools import partial
from itertools import count

from msgspec.json import encode
from msgspec.structs import replace

from gateway.chain.model import News, Reported, Sighting
from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.core.money import to_base_units
from gateway.core.validation import convert
from gateway.infra.net.outbound import HttpClient
from gateway.networks.families import FAMILIES
from gateway.networks.json_rpc import RpcClient
from gateway.networks.network import (
    Asset,
    Issued,
    NetworkSettings,
    Payee,
    PerQuoteNetwork,
    Urls,
    url_list,
)
from tests.support.outside.servers import LocalServer
from watchers.feed import Feed

COIN, TOKEN = Asset("ETH", 9), Asset("USDC", 6, "TokenOfDollars")
ASSETS = {COIN.symbol: COIN, TOKEN.symbol: TOKEN}


class VoucherSettings(NetworkSettings, frozen=True, kw_only=True):
    rpc_url: Urls


class VoucherNetwork(PerQuoteNetwork):
    family = scope = chain_key = "vouchers"
    sources = __name__
    has_blocks = has_steady_clock = needs_wallet_check = is_swept = False
    confirmations = 1
    coin, assets = COIN, ASSETS

    @classmethod
    def from_section(cls, name, section):
        settings = convert(section, VoucherSettings, f"networks.{name}", from_text=True)
        network = cls(name, settings)
        network.urls = url_list("rpc_url", settings.rpc_url)
        network._count_nodes(network.urls)
        return network

    def read_wallet(self, text, script_type=None):
        return self.read_payee(text).address

    def read_payee(self, text):
        if not text.isalpha():
            raise Invalid("address", "has only letters")
        return Payee(text, text)

    def read_tx_hash(self, text):
        return text

    async def issue(self, destination, asset, amount, expires_at, memo):
        async with HttpClient() as client:
            rpc, units = RpcClient(client, self.urls[0]), to_base_units(amount, asset.decimals)
            voucher = await rpc.call(str, "issue", destination, units)
        return Issued(voucher, voucher, expires_at, {})

    def payment_uri(self, address, asset, amount):
        return f"voucher:{address}?asset={asset.symbol}"


FAMILIES[VoucherNetwork.family] = VoucherNetwork


class VoucherFeed(Feed):
    def __init__(self, rpc, records):
        super().__init__(records)
        self._rpc = rpc

    async def verify(self):
        await self.look_up("")

    async def read(self, position):
        # It reads a little again, as a real feed may.
        first, as_of = max(int(position or 0) - 2, 0), clock.now()
        found = await self._rpc.call(list[Reported], "since", first)
        return News(found, str(first + len(found)), as_of)

    async def look_up(self, tx_hash):
        return await self._rpc.call(Reported | None, "look_up", tx_hash)


def sources_of(network, client):
    return {url: partial(VoucherFeed, RpcClient(client, url)) for url in network.urls}


class VoucherBank(LocalServer):
    name = "vouchers"
    keeps_connections = True

    def __init__(self):
        self.units_asked = {}
        self._history, self._numbers = [], count(1)
        super().__init__(self._answer)

    def section(self):
        """With two nodes, so that each deposit waits for a second opinion."""
        nodes = {"rpc_url": [f"{self.url}/first", f"{self.url}/second"], "poll_seconds": 0.1}
        about = {"family": "vouchers", "title": "Vouchers", "livemode": False, "block_seconds": 1}
        return about | nodes | {"require_second_opinion": True}

    def new_address(self):
        number = next(self._numbers)
        return "".join("aA"[number >> place & 1] for place in range(24))

    def pay(self, address, asset, amount):
        tx_hash = self.new_address()
        paid = Sighting(
            tx_hash, address, asset, to_base_units(Decimal(amount), ASSETS[asset].decimals)
        )
        self._history.append(Reported(tx_hash, "seen", clock.now(), [paid]))
        return tx_hash

    def mine(self, blocks=1):
        """Makes all that waits final."""
        for each in self._latest().values():
            if each.status == "seen":
                self._history.append(replace(each, status="final"))

    def lose(self, tx_hash):
        self._history.append(Reported(tx_hash, "lost", clock.now()))

    def _latest(self):
        return {each.tx_hash: each for each in self._history.copy()}

    def _answer(self, request):
        call = request.json
        match call["method"], *call["params"]:
            case "issue", _, units:
                self.units_asked[result := self.new_address()] = units
            case "since", first:
                result = self._history[first:]
            case "look_up", tx_hash:
                result = self._latest().get(tx_hash)
        return 200, encode({"id": call["id"], "result": result})
