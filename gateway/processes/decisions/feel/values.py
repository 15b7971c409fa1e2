"""FEEL's values as Python's, and how they compare and combine.

Null spreads as the standard says. Where the standard also answers null to a mix of kinds,
such as text against a number, this raises: a rule that silently fails to match moves money.
"""

import decimal
import json
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from gateway.core.money import plain
from gateway.processes.decisions.feel.limits import FeelError
from gateway.processes.decisions.feel.temporal import (
    MICROSECOND,
    Months,
    add_months,
    format_temporal,
    midnight,
)

# One of the types in `_KINDS`. Which one is known only when an expression runs.
Value = Any
Variables = Mapping[str, Value]

NUMBERS = decimal.Context(prec=34, Emin=-99, Emax=99, rounding=decimal.ROUND_HALF_EVEN)
OUT_OF_RANGE = "a number, date or duration is out of range"
_ONLY_A_TEST = "a range can only be tested against, as in: x in [1..5]"

MOMENT = "date and time"
DAYS = "days and time duration"
MONTHS = "years and months duration"


@dataclass(frozen=True)
class Range:
    """Comparisons that a value must all pass: `[1..5)` is `>= 1` and `< 5`."""

    bounds: tuple[tuple[str, Value], ...]


_KINDS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    Decimal: "number",
    int: "number",
    str: "string",
    list: "list",
    dict: "context",
    date: "date",
    time: "time",
    datetime: MOMENT,
    timedelta: DAYS,
    Months: MONTHS,
    Range: "range",
}
KINDS = frozenset(_KINDS.values())
_ORDERED = {"number", "string", "date", "time", MOMENT, DAYS, MONTHS}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def exact_number(written: str | int | Decimal) -> Decimal:
    """With all its digits: only arithmetic rounds."""
    number = Decimal(written)
    if not NUMBERS.Emin <= number.adjusted() <= NUMBERS.Emax or len(number.as_tuple().digits) > 100:
        raise FeelError(OUT_OF_RANGE)
    return number


def kind(value: Value) -> str:
    try:
        return _KINDS[type(value)]
    except KeyError:
        raise FeelError(f"a {type(value).__name__} is not a value in FEEL") from None


def described(value: Value) -> str:
    if value is None:
        return "null"
    if isinstance(value, list | dict | Range):
        return f"a {kind(value)}"
    return f"the {kind(value)} {literal(value)[:40]}"


def literal(value: Value) -> str:
    """As it would be written in an expression."""
    match kind(value):
        case "null" | "boolean" | "string":
            return json.dumps(value, ensure_ascii=False)
        case "number":
            return plain(Decimal(value) + 0)
        case "list":
            return f"[{', '.join(map(literal, value))}]"
        case "context":
            entries = (f"{literal(key)}: {literal(part)}" for key, part in value.items())
            return f"{{{', '.join(entries)}}}"
        case "range":
            raise FeelError(_ONLY_A_TEST)
    return f'@"{format_temporal(value)}"'


def to_text(value: Value) -> str:
    if isinstance(value, date | time | timedelta | Months):
        return format_temporal(value)
    return value if isinstance(value, str) else literal(value)


def truth(value: Value) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    raise FeelError(f"{described(value)} is neither true nor false")


def settle(values: Iterable[Value], decisive: bool) -> bool | None:
    """Three-valued `or` if `decisive` is true, and `and` if it is false."""
    result: bool | None = not decisive
    for value in values:
        if truth(value) is decisive:
            return decisive
        if value is None:
            result = None
    return result


def same(left: Value, right: Value) -> bool:
    """Equality inside lists and contexts, where kinds may be mixed."""
    if kind(left) != kind(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, Range):
        raise FeelError(_ONLY_A_TEST)
    return bool(left == right)


def compare(comparator: str, left: Value, right: Value) -> bool | None:
    ordering = _ORDERINGS.get(comparator)
    if left is None or right is None:
        return None if ordering else (left is right) == (comparator == "=")
    shared = kind(left)
    if shared != kind(right) or (ordering and shared not in _ORDERED):
        raise FeelError(f"cannot compare {described(left)} with {described(right)}")
    return bool(ordering(left, right)) if ordering else same(left, right) == (comparator == "=")


def passes(value: Value, test: Value) -> bool | None:
    """`value in test`."""
    if isinstance(test, Range):
        answers = [compare(sign, value, bound) for sign, bound in test.bounds]
        return False not in answers and (None if None in answers else True)
    if isinstance(test, list):
        if isinstance(value, list):
            return same(value, test) or any(same(value, part) for part in test)
        return settle((passes(value, part) for part in test), True)
    return compare("=", value, test)


def _scaled(length: timedelta, by: Callable[[Decimal], Decimal]) -> timedelta:
    return int(by(Decimal(length // MICROSECOND))) * MICROSECOND


_ARITHMETIC: dict[tuple[str, str, str], Callable[[Any, Any], Value]] = {
    ("number", "+", "number"): NUMBERS.add,
    ("number", "-", "number"): NUMBERS.subtract,
    ("number", "*", "number"): NUMBERS.multiply,
    ("number", "/", "number"): NUMBERS.divide,
    ("number", "**", "number"): NUMBERS.power,
    ("string", "+", "string"): operator.add,
    ("date", "-", "date"): operator.sub,
    ("date", "-", MOMENT): lambda day, moment: midnight(day) - moment,
    ("date", "+", DAYS): lambda day, length: (midnight(day) + length).date(),
    ("date", "+", MONTHS): add_months,
    (MOMENT, "-", MOMENT): operator.sub,
    (MOMENT, "-", "date"): lambda moment, day: moment - midnight(day),
    (MOMENT, "+", DAYS): operator.add,
    (MOMENT, "+", MONTHS): add_months,
    ("time", "+", DAYS): lambda at, length: (
        datetime.combine(date(5000, 1, 1), at) + length
    ).timetz(),
    ("time", "-", "time"): lambda a, b: (
        datetime.combine(date.min, a) - datetime.combine(date.min, b)
    ),
    (DAYS, "+", DAYS): operator.add,
    (DAYS, "*", "number"): lambda length, factor: _scaled(length, lambda n: n * factor),
    (DAYS, "/", "number"): lambda length, divisor: _scaled(length, lambda n: n / divisor),
    (DAYS, "/", DAYS): lambda a, b: NUMBERS.divide(a // MICROSECOND, b // MICROSECOND),
    (MONTHS, "+", MONTHS): lambda a, b: Months(a.count + b.count),
    (MONTHS, "*", "number"): lambda months, factor: Months(int(months.count * factor)),
    (MONTHS, "/", "number"): lambda months, by: Months(int(NUMBERS.divide(months.count, by))),
    (MONTHS, "/", MONTHS): lambda a, b: NUMBERS.divide(a.count, b.count),
}


def calculate(sign: str, left: Value, right: Value) -> Value:
    if left is None or right is None:
        return None
    kinds = kind(left), sign, kind(right)
    if rule := _ARITHMETIC.get(kinds):
        try:
            result = rule(left, right)
        except (ZeroDivisionError, decimal.InvalidOperation):
            return None
        # Zero to a negative power.
        return None if isinstance(result, Decimal) and result.is_infinite() else result
    if sign in ("+", "*") and (rule := _ARITHMETIC.get(kinds[::-1])):
        return rule(right, left)
    if sign == "-" and kinds[2] in (DAYS, MONTHS) and (kinds[0], "+", kinds[2]) in _ARITHMETIC:
        return calculate("+", left, -right)
    raise FeelError(f"cannot apply {sign} to {described(left)} and {described(right)}")


_DATE_PARTS: dict[str, Callable[[Any], int]] = {
    "year": lambda day: day.year,
    "month": lambda day: day.month,
    "day": lambda day: day.day,
    "weekday": lambda day: day.isoweekday(),
}
_TIME_PARTS: dict[str, Callable[[Any], int]] = {
    "hour": lambda at: at.hour,
    "minute": lambda at: at.minute,
    "second": lambda at: at.second,
}
_PARTS: dict[str, dict[str, Callable[[Any], int]]] = {
    "date": _DATE_PARTS,
    "time": _TIME_PARTS,
    MOMENT: _DATE_PARTS | _TIME_PARTS,
    DAYS: {
        "days": lambda length: length.days,
        "hours": lambda length: length.seconds // 3600,
        "minutes": lambda length: length.seconds // 60 % 60,
        "seconds": lambda length: length.seconds % 60,
    },
    MONTHS: {"years": lambda span: span.count // 12, "months": lambda span: span.count % 12},
}


def member(value: Value, name: str) -> Value:
    """`value.name`."""
    if isinstance(value, dict):
        return value.get(name)
    if value is None:
        return None
    if isinstance(value, list):
        return [member(item, name) for item in value]
    part = _PARTS.get(kind(value), {}).get(name)
    if part is None:
        raise FeelError(f"{described(value)} has no {name}")
    if isinstance(value, timedelta | Months) and value != abs(value):
        return Decimal(-part(-value))
    return Decimal(part(value))
