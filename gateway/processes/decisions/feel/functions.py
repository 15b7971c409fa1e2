"""The built-in functions. An argument of null makes the answer null, unless it may be any."""

import decimal
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial, reduce

from gateway.processes.decisions.feel.limits import FeelError
from gateway.processes.decisions.feel.temporal import Months, add_months, midnight, parse_temporal
from gateway.processes.decisions.feel.values import (
    DAYS,
    MOMENT,
    MONTHS,
    NUMBERS,
    Value,
    calculate,
    compare,
    described,
    exact_number,
    kind,
    literal,
    same,
    settle,
    to_text,
)

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

ANY = ("any",)
TEXT = ("string",)
NUMBER = ("number",)
LIST = ("list",)
CONTEXT = ("context",)
DAY = ("date", MOMENT)


@dataclass(frozen=True)
class Function:
    run: Callable[..., Value]
    # The kinds that each parameter takes.
    parameters: tuple[tuple[str, ...], ...]
    optional: int = 0
    # `sum(1, 2)` stands for `sum([1, 2])`.
    gathers: bool = False

    def takes(self, count: int) -> bool:
        most = len(self.parameters)
        return count > 0 if self.gathers else most - self.optional <= count <= most

    def call(self, name: str, arguments: list[Value]) -> Value:
        if self.gathers and (len(arguments) > 1 or kind(arguments[0]) not in ("list", "null")):
            arguments = [arguments]
        for argument, kinds in zip(arguments, self.parameters, strict=False):
            if kinds is not ANY and kind(argument) not in kinds:
                if argument is None:
                    return None
                raise FeelError(f"{name}() needs a {' or '.join(kinds)}, not {described(argument)}")
        result = self.run(*arguments)
        return Decimal(result) if type(result) is int else result


def _of(run: Callable[..., Value], *parameters: tuple[str, ...], optional: int = 0) -> Function:
    return Function(run, parameters, optional)


def _over_list(run: Callable[[list[Value]], Value]) -> Function:
    return Function(run, (LIST,), gathers=True)


def _rounding(mode: str) -> Function:
    def run(number: Decimal, places: Decimal = Decimal(0)) -> Decimal:
        rounded = Decimal(number).quantize(NUMBERS.scaleb(1, -whole(places)), mode)
        return NUMBERS.plus(rounded)

    return _of(run, NUMBER, NUMBER, optional=1)


def whole(number: Value) -> int:
    if kind(number) != "number" or number != int(number):
        raise FeelError(f"{described(number)} is not a whole number")
    return int(number)


def to_number(value: Value) -> Decimal:
    if isinstance(value, str) and not _NUMBER.fullmatch(value := value.strip()):
        hint = ": use a dot for decimals and no thousands separator" if "," in value else ""
        raise FeelError(f"{described(value)} is not a number{hint}")
    return exact_number(value)


def _modulo(dividend: Decimal, divisor: Decimal) -> Decimal | None:
    if not divisor:
        return None
    rest = Decimal(dividend) % divisor
    return NUMBERS.plus(rest + divisor if rest and (rest < 0) != (divisor < 0) else rest)


def _part(sequence: Value, start: Decimal, length: Decimal | None = None) -> Value:
    first = whole(start)
    rest = sequence[first - 1 if first > 0 else first :]
    return rest if length is None else rest[: max(whole(length), 0)]


def _total(items: list[Value]) -> Value:
    if any(isinstance(item, str) for item in items):
        raise FeelError("text cannot be added up; use number() on it first")
    return reduce(partial(calculate, "+"), items) if items else None


def _extreme(comparator: str, items: list[Value]) -> Value:
    if not items or None in items:
        return None
    return reduce(lambda best, item: item if compare(comparator, item, best) else best, items)


def _flatten(items: list[Value]) -> Iterator[Value]:
    for item in items:
        yield from _flatten(item) if isinstance(item, list) else [item]


def _join(items: list[Value], separator: str = "") -> str:
    if len(separator) > 100:
        raise FeelError("string join() takes a separator of at most 100 characters")
    return separator.join(to_text(item) for item in items if item is not None)


def _read(value: Value, *types: type) -> Value:
    parsed = parse_temporal(value) if isinstance(value, str) else value
    if not isinstance(parsed, types):
        raise FeelError(f"{described(value)} is a {kind(parsed)}, which does not fit here")
    return parsed


def _date(value: Value, month: Value = None, day: Value = None) -> date:
    if month is not None:
        return date(whole(value), whole(month), whole(day))
    return midnight(_read(value, date)).date()


def _time(value: Value) -> Value:
    parsed = _read(value, time, datetime)
    return parsed.timetz() if isinstance(parsed, datetime) else parsed


def _moment(value: Value, at: time | None = None) -> datetime:
    moment = midnight(_read(value, date))
    return moment if at is None else datetime.combine(moment, at)


def _months_between(start: date, end: date) -> Months:
    start, end = midnight(start), midnight(end)
    if end < start:
        return -_months_between(end, start)
    count = (end.year - start.year) * 12 + end.month - start.month
    return Months(count - (add_months(start, Months(count)) > end))


FUNCTIONS = {
    "not": _of(lambda value: not value, ("boolean",)),
    "number": _of(to_number, TEXT + NUMBER),
    "decimal": _rounding(decimal.ROUND_HALF_EVEN),
    "floor": _rounding(decimal.ROUND_FLOOR),
    "ceiling": _rounding(decimal.ROUND_CEILING),
    "round up": _rounding(decimal.ROUND_UP),
    "round down": _rounding(decimal.ROUND_DOWN),
    "round half up": _rounding(decimal.ROUND_HALF_UP),
    "round half down": _rounding(decimal.ROUND_HALF_DOWN),
    "abs": _of(abs, (*NUMBER, DAYS, MONTHS)),
    "modulo": _of(_modulo, NUMBER, NUMBER),
    "sqrt": _of(lambda number: NUMBERS.sqrt(number) if number >= 0 else None, NUMBER),
    "string": _of(lambda value: None if value is None else to_text(value), ANY),
    "string length": _of(len, TEXT),
    "upper case": _of(str.upper, TEXT),
    "lower case": _of(str.lower, TEXT),
    "trim": _of(str.strip, TEXT),
    "contains": _of(lambda text, part: part in text, TEXT, TEXT),
    "starts with": _of(str.startswith, TEXT, TEXT),
    "ends with": _of(str.endswith, TEXT, TEXT),
    "substring": _of(_part, TEXT, NUMBER, NUMBER, optional=1),
    "substring before": _of(lambda text, mark: text[: max(text.find(mark), 0)], TEXT, TEXT),
    "substring after": _of(
        lambda text, mark: text.partition(mark)[2] if mark else text, TEXT, TEXT
    ),
    "string join": _of(_join, LIST, TEXT, optional=1),
    "count": _of(len, LIST),
    "sum": _over_list(_total),
    "mean": _over_list(lambda items: calculate("/", _total(items), len(items))),
    "min": _over_list(partial(_extreme, "<")),
    "max": _over_list(partial(_extreme, ">")),
    "all": _over_list(lambda items: settle(items, False)),
    "any": _over_list(lambda items: settle(items, True)),
    "list contains": _of(lambda items, one: any(same(one, item) for item in items), LIST, ANY),
    "index of": _of(
        lambda items, one: [Decimal(at) for at, item in enumerate(items, 1) if same(one, item)],
        LIST,
        ANY,
    ),
    "sublist": _of(_part, LIST, NUMBER, NUMBER, optional=1),
    "append": _of(lambda items, item: [*items, item], LIST, ANY),
    "concatenate": _of(lambda first, second: first + second, LIST, LIST),
    "reverse": _of(lambda items: items[::-1], LIST),
    "flatten": _of(lambda items: list(_flatten(items)), LIST),
    "distinct values": _of(lambda items: list({literal(i): i for i in items}.values()), LIST),
    "get value": _of(dict.get, CONTEXT, TEXT),
    "get entries": _of(
        lambda context: [{"key": key, "value": value} for key, value in context.items()], CONTEXT
    ),
    "context put": _of(lambda context, key, value: context | {key: value}, CONTEXT, TEXT, ANY),
    "date": _of(_date, TEXT + NUMBER + DAY, NUMBER, NUMBER, optional=2),
    "time": _of(_time, (*TEXT, "time", MOMENT)),
    "date and time": _of(_moment, TEXT + DAY, ("time",), optional=1),
    "duration": _of(lambda text: _read(text, timedelta, Months), (*TEXT, DAYS, MONTHS)),
    "years and months duration": _of(_months_between, DAY, DAY),
    "day of week": _of(lambda day: _WEEKDAYS[day.weekday()], DAY),
}
