"""A small family whose payers pay the merchant's own address. Importing this registers it."""

from datetime import datetime
from decimal import Decimal
from functools import partial

from msgspec.json import encode

from gateway.chain.model import Reported, Sighting
from gateway.core import clock
from gateway.core.money import to_base_units
from gateway.core.validation import convert
from gateway.networks.families import FAMILIES
from gateway.networks.json_rpc import RpcClient
from gateway.networks.network import Asset, Urls, url_list
from gateway.networks.shared import SharedNetwork, SharedSettings
from tests.support.nodes.vouchers import VoucherBank, VoucherFeed, VoucherNetwork
from watchers.shared import SharedFeed

# USDT has so few places that its amounts soon run out.
ASSETS = {
    "ETH": Asset("ETH", 9),
    "USDC": Asset("USDC", 6, "TokenOfDollars"),
    "USDT": Asset("USDT", 2, "TokenOfCents"),
}


class TillSettings(SharedSettings, frozen=True, kw_only=True):
    rpc_url: Urls


class TillNetwork(SharedNetwork):
    family = scope = chain_key = "tills"
    sources = __name__
    coin, assets = ASSETS["ETH"], ASSETS
    read_wallet, read_payee = VoucherNetwork.read_wallet, VoucherNetwork.read_payee

    @classmethod
    def from_section(cls, name, section):
        settings = convert(section, TillSettings, f"networks.{name}", from_text=True)
        network = cls(name, settings)
        network.urls = url_list("rpc_url", settings.rpc_url)
        network._count_nodes(network.urls)
        return network

    def read_tx_hash(self, text):
        return self.read_payee(text.strip()).address

    def payment_uri(self, address, asset, amount):
        return f"till:{address}?asset={asset.symbol}&amount={amount}"

    def spell_reference(self, digest):
        return digest.hex()[:20]

    def referring_uri(self, address, asset, amount, reference):
        return f"{self.payment_uri(address, asset, amount)}&reference={reference}"


FAMILIES[TillNetwork.family] = TillNetwork


class TillFeed(SharedFeed):
    verify, read, look_up = VoucherFeed.verify, VoucherFeed.read, VoucherFeed.look_up

    def __init__(self, network, rpc, records):
        super().__init__(network, records)
        self._rpc = rpc

    async def final_until(self):
        return await self._rpc.call(datetime, "final_until")


def sources_of(network, client):
    return {url: partial(TillFeed, network, RpcClient(client, url)) for url in network.urls}


class TillBank(VoucherBank):
    name = "tills"

    def __init__(self):
        self.unknown_to_the_second_node = set()
        self.final_until = clock.EPOCH
        super().__init__()

    def section(self):
        return super().section() | {"family": "tills", "title": "Tills", "idle_poll_seconds": 0.5}

    def pay(self, address, asset, amount, references=(), time=None, sender="ThePayer", also_to=()):
        tx_hash, units = self.new_address(), to_base_units(Decimal(amount), ASSETS[asset].decimals)
        paid = [Sighting(tx_hash, to, asset, units, sender=sender) for to in (address, *also_to)]
        self._history.append(Reported(tx_hash, "seen", time or clock.now(), paid, references))
        return tx_hash

    def forget(self, tx_hash):
        """It is gone without a word."""
        self._history = [
            Reported("Nothing", "final", each.time) if each.tx_hash == tx_hash else each
            for each in self._history
        ]

    def _answer(self, request):
        call, is_second = request.json, request.path.endswith("second")
        if call["method"] == "final_until":
            return 200, encode({"id": call["id"], "result": self.final_until})
        if is_second and self.unknown_to_the_second_node & {*call["params"]}:
            return 200, encode({"id": call["id"], "result": None})
        return super()._answer(request)
