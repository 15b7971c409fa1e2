"""Several refunds and payouts as one list, which the merchant's wallet pays in one transaction."""

from decimal import Decimal

from msgspec import Struct

from gateway.clearing.payouts.listing import newest_payouts
from gateway.clearing.payouts.view import PayoutObject
from gateway.core.errors import Conflict
from gateway.core.money import ZERO, plain
from gateway.networks.network import Network
from gateway.web.dashboard.frame.visit import Download, Pages, View, Visit

pages = Pages()

MOST_IN_A_BATCH = 100


class Batch(Struct):
    network: Network
    payouts: list[PayoutObject]

    @property
    def total(self) -> str:
        return plain(sum((Decimal(each.amount) for each in self.payouts), ZERO))

    @property
    def text(self) -> str:
        """Electrum refuses a header or a third column, and Sparrow needs neither."""
        return "".join(f"{each.address},{each.amount}\n" for each in self.payouts)


@pages.get("/payouts/batch", "viewer")
async def batch_page(visit: Visit) -> View:
    networks = [each for each in visit.services.catalog.values() if each.pays_in_batches]
    batches = [await _batch_on(visit, network) for network in networks]
    return View("money/batch.html", batches=[each for each in batches if each.payouts])


@pages.get("/payouts/batch.csv", "viewer")
async def batch_file(visit: Visit) -> Download:
    network = visit.services.catalog.named(visit.query.get("network", ""))
    batch = await _batch_on(visit, network)
    if not (network.pays_in_batches and batch.payouts):
        raise Conflict("nothing_to_pay", f"No batch on {network.title} waits for your wallet.")
    name = f"{len(batch.payouts)}-payouts-{batch.total}-{network.coin.symbol}.csv"
    return Download(name, [batch.text.encode()])


async def _batch_on(visit: Visit, network: Network) -> Batch:
    """Those that ask to be paid now. Some wallets refuse an address twice, or merge the two."""
    unit, store_id = visit.unit, visit.store.id
    found = await newest_payouts(
        unit, store_id, ["refund", "payout"], None, MOST_IN_A_BATCH, None, True, network.name
    )
    oldest = {
        each.address: each for each in await visit.services.payouts.show(unit, found) if each.uri
    }
    return Batch(network, sorted(oldest.values(), key=lambda each: each.created_at))
