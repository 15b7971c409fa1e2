"""A column's or an input's declared type, and values brought to it."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from gateway.processes.decisions import feel
from gateway.processes.decisions.feel.temporal import midnight
from gateway.processes.decisions.feel.values import DAYS, MOMENT, MONTHS, described

# To try a table's cells on before it is published. Unusual, so that each test in a cell runs.
SAMPLES: dict[str, feel.Value] = {
    "number": Decimal("-0.123456789"),
    "string": "\t",
    "boolean": True,
    "date": date(2000, 1, 1),
    "time": time(tzinfo=UTC),
    MOMENT: datetime(2000, 1, 1, tzinfo=UTC),
    DAYS: timedelta(1),
    MONTHS: feel.Months(1),
}
_OTHER_NAMES = {
    **dict.fromkeys(("integer", "long", "double"), "number"),
    "datetime": MOMENT,
    "daytimeduration": DAYS,
    "yearmonthduration": MONTHS,
}


def kind_named(type_ref: str) -> str | None:
    """None for Any and for a model's own structures, which are not checked."""
    name = type_ref.rpartition(":")[2].strip().lower()
    return name if name in SAMPLES else _OTHER_NAMES.get(name)


def as_kind(value: feel.Value, wanted: str | None) -> feel.Value:
    """Text is read as the type, since JSON and forms have amounts and dates as text."""
    if wanted is None or value is None or feel.kind(value) == wanted:
        return value
    converted = value
    if isinstance(value, str):
        if wanted == "number":
            converted = feel.to_number(value)
        elif wanted == "boolean":
            converted = {"true": True, "false": False}.get(value.strip().lower(), value)
        else:
            converted = feel.parse_temporal(value)
    if wanted == MOMENT and isinstance(converted, date):
        converted = midnight(converted)
    if feel.kind(converted) != wanted:
        raise feel.FeelError(f"must be a {wanted}, not {described(value)}")
    return converted
