"""Books what the facts say, once. What they no longer say is reversed by a new entry."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.currencies import FIAT_DECIMALS
from gateway.core.ids import new_id
from gateway.core.money import smallest_unit
from gateway.infra.db.unit import Unit, as_json
from gateway.ledger.cents import with_cents
from gateway.ledger.model import Entry, Movement, Posting
from gateway.rates.book import SourcedPrices, cross_rate, sourced_prices_at


class _Currency(Struct):
    id: str
    currency: str


def last_of_each(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {entry.subject: entry for entry in sorted(entries, key=lambda each: each.turn)}


def standing(last: Mapping[str, Entry]) -> dict[str, Entry]:
    return {subject: entry for subject, entry in last.items() if not entry.is_reversal}


async def last_entries(unit: Unit, subjects: Collection[str]) -> dict[str, Entry]:
    sql = "SELECT {fields} FROM ledger_entry WHERE subject = ANY(%(subjects)s)"
    return last_of_each(await unit.rows(Entry, sql, subjects=list(subjects)))


def differences(
    last: Mapping[str, Entry], wanted: Iterable[Posting]
) -> tuple[list[Entry], list[Posting]]:
    """The entries to reverse and the postings to make, for just `wanted` to stand."""
    outdated, missing = standing(last), []
    for posting in wanted:
        if (entry := outdated.get(posting.subject)) and _effect(entry) == _effect(posting):
            del outdated[posting.subject]
        else:
            missing.append(posting)
    return list(outdated.values()), missing


async def restate(
    unit: Unit, last: Mapping[str, Entry], wanted: Iterable[Posting], now: datetime
) -> None:
    """`last` has the last entry of each subject in question. If one has moved, the race is lost."""
    outdated, missing = differences(last, wanted)
    if not outdated and not missing:
        return
    entries = [_reversal(entry, now) for entry in outdated]
    turns = {entry.subject: entry.turn for entry in (*last.values(), *entries)}
    currencies = await _currencies(unit, {posting.store_id for posting in missing})
    prices = await _prices(unit, missing, currencies)
    for posting in missing:
        turn = turns.get(posting.subject, 0) + 1
        entries.append(_entry(posting, turn, currencies[posting.store_id], prices, now))
    # Ids order the books, and these would otherwise share a microsecond.
    moments = [now + timedelta(microseconds=number) for number in range(len(entries))]
    valued = await with_cents(unit, standing(last).values(), entries)
    numbered = [
        replace(entry, id=new_id("led", moment), created_at=moment)
        for entry, moment in zip(valued, moments, strict=True)
    ]
    await unit.execute(
        """
        INSERT INTO ledger_entry SELECT * FROM json_populate_recordset(NULL::ledger_entry, %(new)s)
        """,
        new=as_json(numbered),
    )


def _effect(movement: Movement) -> tuple[str, str, Decimal]:
    return movement.credit, movement.debit, movement.amount


def _reversal(entry: Entry, now: datetime) -> Entry:
    """At the old value, so that the two cancel in fiat as well."""
    return replace(
        entry,
        turn=entry.turn + 1,
        credit=entry.debit,
        debit=entry.credit,
        occurred_at=now,
        created_at=now,
    )


def _entry(
    posting: Posting, turn: int, currency: str, prices: SourcedPrices, now: datetime
) -> Entry:
    rate, source = _rate(posting, currency, prices)
    return Entry(
        **{name: getattr(posting, name) for name in Movement.__struct_fields__},
        id="",
        turn=turn,
        currency=currency,
        rate=rate,
        rate_source=source,
        fiat_value=rate and _exact(posting.amount * rate, currency),
        created_at=now,
    )


def _exact(value: Decimal, currency: str) -> Decimal:
    """With the currency's places, and all further ones that matter, so that small fees add up."""
    in_cents = value.quantize(smallest_unit(FIAT_DECIMALS[currency]))
    return in_cents if in_cents == value else value.normalize()


def _rate(
    posting: Posting, currency: str, prices: SourcedPrices
) -> tuple[Decimal | None, str | None]:
    own, moment = posting.valuation, posting.occurred_at
    if own and own.currency == currency:
        return own.rate, "payment"
    of_asset = (own.usd_rate, "payment") if own else prices.get((posting.asset, moment))
    of_currency = (Decimal(1), "") if currency == "USD" else prices.get((currency, moment))
    if of_asset is None or of_currency is None:
        return None, None
    return cross_rate(of_asset[0], of_currency[0]), of_asset[1]


async def _currencies(unit: Unit, store_ids: Collection[str]) -> dict[str, str]:
    sql = "SELECT id, currency FROM store WHERE id = ANY(%(ids)s)"
    return {row.id: row.currency for row in await unit.rows(_Currency, sql, ids=list(store_ids))}


async def _prices(
    unit: Unit, postings: Sequence[Posting], currencies: Mapping[str, str]
) -> SourcedPrices:
    wanted = {
        (symbol, posting.occurred_at)
        for posting in postings
        if not posting.valuation or posting.valuation.currency != currencies[posting.store_id]
        for symbol in (posting.asset, currencies[posting.store_id])
    }
    return await sourced_prices_at(unit, wanted) if wanted else {}
