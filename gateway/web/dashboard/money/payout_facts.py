"""What a person must see of a refund or a payout before they let it go on."""

from gateway.clearing.payouts import hot_wallet
from gateway.clearing.payouts.view import PayoutObject
from gateway.core.money import unmistakable
from gateway.web.dashboard.frame.visit import Visit


async def facts_of_payout(visit: Visit, payout: PayoutObject) -> dict[str, str]:
    """Its worth is left out, as a price that moves would void the confirmation."""
    network, name = visit.services.catalog.get(payout.network), await name_in_book(visit, payout)
    return {
        "Amount": f"{unmistakable(payout.amount)} {payout.asset}",
        "Network": network.title if network else payout.network,
        "To": payout.address or "Whoever opens the claim link",
        **({"Address book": name or "Not in it"} if payout.kind == "payout" else {}),
    }


async def name_in_book(visit: Visit, payout: PayoutObject) -> str | None:
    book = await hot_wallet.address_book(visit.unit, visit.store.id)
    labels = {(each.network, each.address): each.label for each in book}
    return labels.get((payout.network, payout.address or ""))
