"""The FEEL subset: answers, refusals and limits."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.processes.decisions import feel
from gateway.processes.decisions.feel.functions import FUNCTIONS

NOW = datetime(2030, 1, 31, 9, 30, tzinfo=UTC)
VARIABLES = {
    "amount": Decimal("1500.10"),
    "tries": 2,
    "order": {"id": "A-1", "lines": [{"price": Decimal(3)}, {"price": Decimal(9)}]},
    "Monthly Salary": Decimal(10),
    "a/b": True,
    "risks": ["yellow", "red"],
    "nothing": None,
}


def answer(text):
    return feel.literal(feel.expression(text).evaluate(VARIABLES, NOW))


ANSWERS = {
    "0.1 + 0.2 = 0.3": "true",
    "999999999999999.000000000000000001 + 1e-18": "999999999999999.000000000000000002",
    "-2 ** 2 + 10 / 4 * tries": "9",
    "0 * -1": "0",
    "1 / 0": "null",
    "0 ** -1": "null",
    "nothing + 1": "null",
    '= amount > 1000 and order.id = "A-1"': "true",
    "true or nothing": "true",
    "true and nothing": "null",
    "false and missing": "false",
    "nothing = null": "true",
    "order.missing.deeper": "null",
    "is defined(missing) or is defined(nothing)": "false",
    "12 * Monthly  Salary": "120",
    "`a/b` // a comment": "true",
    'if amount > 2000 then "a" else if amount > 1000 then "b" else "c"': '"b"',
    'some risk in risks satisfies risk = "red"': "true",
    'every risk in risks satisfies risk = "yellow"': "false",
    "every x in [] satisfies false": "true",
    "for x in 1..2, y in [x, 10] return x * y": "[1, 10, 4, 20]",
    "order.lines[price > 5].price": "[9]",
    "[risks[1], risks[-1], risks[3], risks[tries]]": '["yellow", "red", null, "red"]',
    "[([])[tries], ([])[price > 1]]": "[null, []]",
    "[1, 2, 3][item != 2]": "[1, 3]",
    '{a: 1, "b c": a + 1}.b c': "2",
    "amount between 1 and 1500.1 and tries in (1, 2) and tries in < 3": "true",
    "[5 in [1..5], 5 in [1..5), 1 in ]1..5], 5 in [1..5[, 2 in (1..5)]": (
        "[true, false, false, false, true]"
    ),
    "[1, true] = [1, 1]": "false",
    "amount instance of number": "true",
    "[sum(order.lines.price), mean(1, 2), min(risks), max([]), count([])]": (
        '[12, 1.5, "red", null, 0]'
    ),
    "[decimal(2.5), round half up(2.5), floor(-1.5), ceiling(1.21, 1), modulo(-7, 3)]": (
        "[2, 3, -2, 1.3, 2]"
    ),
    'number(" 1.50 ") + string length("größe")': "6.5",
    'substring("foobar", -3, 2) + substring before("a-b", "-") + string(1.0)': '"baa1"',
    'string join(distinct values(flatten([1, [2, [1.0]]])), "\\n")': '"1\\n2"',
    'date("2030-01-31") + duration("P1M")': '@"2030-02-28"',
    'now() - @"PT36H"': '@"2030-01-29T21:30:00Z"',
    'now() - date and time("2030-01-31T08:00:00+01:00")': '@"PT2H30M"',
    '@"2030-07-01T12:00:00@Europe/Paris" = @"2030-07-01T10:00:00Z"': "true",
    '[today().weekday, (-@"P1DT2H").hours, day of week(now())]': '[4, -2, "Thursday"]',
    '2 * @"PT45M" / @"PT1H"': "1.5",
    'time(now()) + @"PT15H" < @"01:00:00"': "true",
    "years and months duration(date(2028, 2, 29), today())": '@"P1Y11M"',
}


@pytest.mark.parametrize("text", ANSWERS)
def test_answers(text):
    assert answer(text) == ANSWERS[text]


DOUBLING = ", ".join(f"a{n + 1}: [a{n}, a{n}]" for n in range(35))
REFUSALS = {
    "": "is empty",
    "amount >": "ends too soon",
    "amount == 1": "equality is written =",
    "order.id = 'A-1'": "straight double quotes",
    "${amount > 1}": "without ${ }",
    "amout > 1": "no variable named amout",
    'amount > "1000"': 'cannot compare the number 1500.1 with the string "1000"',
    'amount = "1500.10"': "cannot compare",
    "amount and true": "neither true nor false",
    'number("1,50")': "use a dot",
    "upper case(1)": "needs a string",
    "count()": "does not take 0 arguments",
    '__import__("os")': "no function named __import__",
    "amount.__class__": "has no __class__",
    '"\\u0000"': "NUL",
    "[1..2] = [1..2]": "a range can only be tested against",
    "[[1..2]]": "a range can only be tested against",
    'date("2030-02-30")': "is not a date",
    '@"2030-01-01T00:00:00@../../x"': "is not a date",
    "9 ** 9 ** 9 ** 9": "out of range",
    'today() + @"P9000Y"': "out of range",
    "1" + " + 1" * 1000: "longer than 4,000 characters",
    "(" * 1900 + "1" + ")" * 1900: "nested more than 40 deep",
    "for " + "a in b, " * 400 + "a in b return 1": "nested more than 40 deep",
    "for a in 1..1e30 return a": "more than 200,000 steps",
    f"{{a0: 1, {DOUBLING}}}": "more than 200,000 steps",
    '{a0: "x", ' + ", ".join(f"a{n + 1}: a{n} + a{n}" for n in range(60)) + "}": "steps",
}


@pytest.mark.parametrize("text", REFUSALS, ids=lambda text: text[:30])
def test_refusals_name_the_cause(text):
    with pytest.raises(feel.FeelError) as refusal:
        answer(text)
    assert REFUSALS[text] in refusal.value.detail


@pytest.mark.parametrize("text", ["amount", "nothing > 1", '"true"'])
def test_a_condition_must_be_true_or_false(text):
    with pytest.raises(feel.FeelError, match="neither true nor false"):
        feel.expression(text).holds(VARIABLES)


@pytest.mark.parametrize(
    ("cell", "passing", "failing"),
    [
        ("< 10, >= 100", 100, 10),
        ("[1..5[", 1, 5),
        ("-5", -5, 5),
        ('"a", "b"', "b", "c"),
        ('not("a", "b")', "c", "b"),
        ("not(< 5)", 5, None),
        ("!= 3", 4, 3),
        ("null", None, 0),
        ("> amount", 2000, None),
        ("risks", "red", "green"),
        ('starts with(?, "0x")', "0xab", "ltc1"),
        ("? > 1 and ? < 3", 2, 3),
        ("false", False, True),
    ],
)
def test_unary_tests(cell, passing, failing):
    test = feel.unary_tests(cell)
    assert test.evaluate(VARIABLES | {"?": passing}) is True
    assert test.evaluate(VARIABLES | {"?": failing}) is False


def test_an_expression_knows_the_variables_it_reads():
    text = "some x in xs satisfies {y: x, z: y + limit}.z > order.lines[price > 1][1].price"
    assert feel.expression(text).names == ("xs", "limit", "order")


def test_values_survive_storage():
    text = '{n: 1e-18, s: ["1", "@x", "@@"], t: [now(), today(), -@"PT0.5S", @"P14M", @"09:00:00"]}'
    value = feel.expression(text).evaluate({}, NOW)
    assert feel.loads(feel.dumps(value)) == value
    odd = feel.parse_temporal("2030-01-31T09:00:00+00:00:30")
    assert feel.loads(feel.dumps(odd)) == odd
    assert feel.for_json(value)["n"] == "0.000000000000000001"


def _combined(parts):
    signs = st.sampled_from(["+", "-", "*", "/", "**", "=", "<", "in", "and", "or"])
    arguments = st.lists(parts, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("({} {} {})".format, parts, signs, parts),
        st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), arguments),
        st.builds("[{}]".format, arguments),
        st.builds("({})[{}]".format, parts, parts),
        st.builds("[{}..{}]".format, parts, parts),
    )


ATOMS = [
    *("0", "-1", "2.5", "9e99", "1e-99", "tries", "true", "null", '""', '"a"', "order", "risks"),
    *("now()", "today()", '@"0001-01-01T00:00:00+14:00"', '@"P1D"', '@"P1M"', '@"09:00:00"'),
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(ATOMS), _combined, max_leaves=6))
def test_any_expression_gives_a_storable_value_or_a_refusal(text):
    try:
        value = feel.expression(text).evaluate(VARIABLES, NOW)
    except feel.FeelError:
        return
    assert feel.loads(feel.dumps(value)) == value
