"""A store's limit and cap for fast confirmation."""

from decimal import Decimal

from gateway.core.errors import Invalid
from gateway.core.money import read_typed, round_down
from gateway.infra.db.unit import Unit

FAST_RISK = (
    "If the network undoes its newest blocks, which is rare, you may have shipped an order "
    "whose money never arrives."
)
DEFAULT_CAP_IN_LIMITS = 10


def read_usd(field: str, text: str) -> Decimal:
    """Whole dollars or cents, as a person types them. "No" is zero."""
    text = text.strip().lower()
    if text in ("no", "n", "off", "none"):
        return Decimal(0)
    usd = read_typed(field, text, "USD", "$")
    if usd != round_down(usd, 2):
        raise Invalid(field, "must be an amount in USD, such as 50 or 19.99")
    return usd


def check_fast_limits(up_to_usd: Decimal | None, cap_usd: Decimal | None) -> None:
    for field, amount in (("fast limit", up_to_usd), ("fast cap", cap_usd)):
        if amount is not None and not (amount.is_finite() and amount >= 0):
            raise Invalid(field, "must be an amount in USD, and not negative")
    if up_to_usd and cap_usd is not None and cap_usd < up_to_usd:
        raise Invalid("fast cap", f"must be at least the limit, {up_to_usd:f} USD")


async def set_fast_limits(
    unit: Unit, store_id: str, up_to_usd: Decimal, cap_usd: Decimal | None
) -> None:
    check_fast_limits(up_to_usd, cap_usd)
    await unit.execute(
        "UPDATE store SET fast_up_to_usd = %(up_to)s, fast_cap_usd = %(cap)s WHERE id = %(id)s",
        id=store_id,
        up_to=up_to_usd,
        cap=cap_usd,
    )
