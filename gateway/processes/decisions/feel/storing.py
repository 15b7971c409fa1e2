"""Values as JSON: exactly for storage, and plainly for callers."""

from datetime import date, time, timedelta
from decimal import Decimal

import msgspec

from gateway.processes.decisions.feel.temporal import Months, format_temporal, parse_temporal
from gateway.processes.decisions.feel.values import Value, exact_number, kind, to_text

_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def dumps(value: Value) -> str:
    """JSON that `loads` turns back into the same value. Dates and durations become "@..."."""
    return _encode(_marked(value)).decode()


def loads(text: str | bytes) -> Value:
    return _unmarked(_decode(text))


def for_json(value: Value) -> Value:
    """As the API gives it out: numbers, dates and durations as strings."""
    match kind(value):
        case "null" | "boolean":
            return value
        case "list":
            return [for_json(item) for item in value]
        case "context":
            return {key: for_json(part) for key, part in value.items()}
    return to_text(value)


def from_json(value: Value) -> Value:
    """A caller's decoded JSON, whose numbers may be of any size."""
    if isinstance(value, dict):
        return {key: from_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [from_json(item) for item in value]
    return exact_number(value) if kind(value) == "number" else value


def _marked(value: Value) -> Value:
    if isinstance(value, str):
        return f"@{value}" if value.startswith("@") else value
    if isinstance(value, dict):
        return {key: _marked(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_marked(item) for item in value]
    if isinstance(value, date | time | timedelta | Months):
        return f"@{format_temporal(value)}"
    return value


def _unmarked(value: Value) -> Value:
    if isinstance(value, str) and value.startswith("@"):
        return value[1:] if value.startswith("@@") else parse_temporal(value[1:])
    if isinstance(value, dict):
        return {key: _unmarked(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    return Decimal(value) if type(value) is int else value
