"""A lot is what one sweep brought from one address to a converter. Releases take shares of it."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Struct, field, to_builtins

from gateway.core.money import ZERO, plain, round_down
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.cents import in_cents
from gateway.ledger.model import Entry
from gateway.networks.catalog import Catalog

# The code of a conversion that only a person can help on.
STUCK = "stuck"


class Share(Struct, kw_only=True):
    """A lot's part of one release."""

    block_height: int
    tx_hash: str
    amount: Decimal
    fee: Decimal
    paid_in: str
    paid: Decimal
    # As the books have what was paid.
    currency: str | None
    paid_rate: Decimal | None
    reason: str | None


class Lot(Struct, kw_only=True):
    payment_id: str
    network: str
    asset: str
    block_height: int
    store_id: str
    wallet_id: str
    amount: Decimal
    shares: list[Share] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.payment_id, self.network, self.asset, self.block_height

    @property
    def left(self) -> Decimal:
        return self.amount - sum([each.amount for each in self.shares], ZERO)


class StoredLot(Lot, kw_only=True):
    # What its conversion waits for.
    code: str | None
    detail: str | None


class SwapObject(Struct):
    """What the converter made of a deposit. One swap serves many, and each has its share."""

    sold: Annotated[str, Meta(description="How much of the deposit was swapped.")]
    fee: Annotated[str, Meta(description="The pool's part of that.")]
    asset: Annotated[str | None, Meta(description="What it was swapped for.")]
    amount: Annotated[str, Meta(description="How much of that reached the cold wallet.")]
    gain: Annotated[
        str | None,
        Meta(description="Against the locked price, before the fee. A loss is negative."),
    ]
    currency: Annotated[str | None, Meta(description="Of the gain.")]
    unswapped: Annotated[str, Meta(description="How much of the deposit went on as it was.")]
    reason: Annotated[str | None, Meta(description="Why that was not swapped.")]

    def sentence(self, symbol: str) -> str:
        """For the payment's timeline."""
        parts = []
        if self.asset:
            parts.append(f"{self.sold} {symbol} was swapped for {self.amount} {self.asset}.")
        if self.reason:
            parts.append(f"{self.unswapped} {symbol} went on unswapped. {self.reason}")
        return " ".join(parts)


def swap_of(lot: Lot, deposit: Entry, catalog: Catalog) -> SwapObject | None:
    """None for the stablecoin itself."""
    swapped = [each for each in lot.shares if each.paid_in != lot.asset]
    reason = next((each.reason for each in lot.shares if each.reason), None)
    if not swapped and not reason:
        return None

    def own(amounts: list[Decimal], symbol: str) -> Decimal:
        part = sum(amounts, ZERO) * deposit.amount / lot.amount
        return round_down(part, catalog.asset_decimals.get(symbol, 18))

    paid_in, gain = swapped[0].paid_in if swapped else None, None
    sold = min(own([each.amount for each in swapped], lot.asset), deposit.amount)
    fee = own([each.fee for each in swapped], lot.asset)
    if deposit.rate and all(e.paid_rate and e.currency == deposit.currency for e in swapped):
        worth = own([each.paid * (each.paid_rate or ZERO) for each in swapped], "")
        gain = f"{in_cents(worth - (sold - fee) * deposit.rate, deposit.currency):f}"
    return SwapObject(
        sold=plain(sold),
        fee=plain(fee),
        asset=paid_in,
        amount=plain(own([each.paid for each in swapped], paid_in or "")),
        gain=gain if swapped else None,
        currency=deposit.currency if swapped and gain else None,
        unswapped=plain(deposit.amount - sold if reason else ZERO),
        reason=reason,
    )


def arrival_of(lot: Lot, swap: SwapObject | None) -> dict[str, object]:
    """What a settlement keeps of how its lot reached the cold wallet."""
    return {"tx_hash": lot.shares[-1].tx_hash, "swap": to_builtins(swap)}


async def store_lots(unit: Unit, stored: Sequence[Lot], wanted: Sequence[Lot]) -> None:
    amounts, keys = {each.key: each.amount for each in stored}, {each.key for each in wanted}
    gone = [each for each in stored if each.key not in keys]
    changed = [each for each in wanted if amounts.get(each.key) != each.amount]
    if gone or changed:
        await unit.execute(
            """
            WITH emptied AS (
                DELETE FROM lot USING json_populate_recordset(NULL::lot, %(gone)s) AS gone
                WHERE (lot.payment_id, lot.network, lot.asset, lot.block_height)
                    = (gone.payment_id, gone.network, gone.asset, gone.block_height)
            )
            INSERT INTO lot (payment_id, network, asset, block_height, store_id, wallet_id, amount)
            SELECT payment_id, network, asset, block_height, store_id, wallet_id, amount
            FROM json_populate_recordset(NULL::lot, %(changed)s)
            ON CONFLICT (payment_id, network, asset, block_height)
            DO UPDATE SET amount = excluded.amount, is_open = true, is_new = true
            """,
            gone=as_json(gone),
            changed=as_json(changed),
        )
