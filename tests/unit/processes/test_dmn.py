"""Decision tables: the DMN TCK's cases, each hit policy, and what publishing refuses."""

from decimal import Decimal

import pytest
from lxml import etree

from gateway.core import clock
from gateway.core.errors import Invalid
from gateway.processes.decisions import feel
from gateway.processes.decisions.dmn import read_model
from tests.support.diagrams.dmn import dmn, table
from tests.support.shared_data import shared_file

XSI = "{http://www.w3.org/2001/XMLSchema-instance}"


def tck_value(node):
    if components := node.findall("{*}component"):
        return {each.get("name"): tck_value(each) for each in components}
    if (items := node.find("{*}list")) is not None:
        return [tck_value(item) for item in items.iterfind("{*}item")]
    value = node.find("{*}value")
    if value is None or value.get(f"{XSI}nil") == "true":
        return None
    readers = {"string": str, "decimal": Decimal, "boolean": "true".__eq__}
    return readers[value.get(f"{XSI}type").rpartition(":")[2]](value.text)


def test_every_tck_case_gives_its_expected_result():
    wrong, checked = [], 0
    files = sorted(shared_file("processes/dmn-tck").glob("*/*-test-*.xml"))
    for cases in files:
        root = etree.parse(cases)
        model = read_model(cases.with_name(root.findtext("{*}modelName")).read_text())
        for case in root.iterfind("{*}testCase"):
            given = {each.get("name"): tck_value(each) for each in case.iterfind("{*}inputNode")}
            result, _ = model.decide(given, clock.now())
            for node in case.iterfind("{*}resultNode"):
                actual = result[node.get("name")] if model.decisions[1:] else result
                expected = tck_value(node.find("{*}expected"))
                checked += 1
                if feel.literal(actual) != feel.literal(expected) and not (
                    isinstance(expected, Decimal) and abs(actual - expected) < Decimal("1e-8")
                ):
                    wrong.append((cases.name, case.get("id"), actual, expected))
    assert wrong == []
    assert checked == sum(cases.read_text().count("</resultNode>") for cases in files) > 0


def decide(xml, **variables):
    result, hits = read_model(xml).decide(variables, clock.now())
    return feel.literal(result), hits[-1].rules


OVERLAPPING = """
    n: number || fee: number = 5, 9, 1
    > 0       || 1
    > 10      || 9
    > 20      || 5
    > 30      || 5
"""


@pytest.mark.parametrize(
    ("policy", "result", "rules", "without_a_match"),
    [
        ("FIRST", "1", [1], "null"),
        ("PRIORITY", "5", [3], "null"),
        ("RULE ORDER", "[1, 9, 5, 5]", [1, 2, 3, 4], "[]"),
        ("OUTPUT ORDER", "[5, 5, 9, 1]", [3, 4, 2, 1], "[]"),
        ("COLLECT", "[1, 9, 5, 5]", [1, 2, 3, 4], "[]"),
        ("COLLECT/SUM", "20", [1, 2, 3, 4], "null"),
        ("COLLECT/MIN", "1", [1, 2, 3, 4], "null"),
        ("COLLECT/MAX", "9", [1, 2, 3, 4], "null"),
        ("COLLECT/COUNT", "4", [1, 2, 3, 4], "0"),
    ],
)
def test_hit_policies(policy, result, rules, without_a_match):
    xml = dmn(table(OVERLAPPING, policy))
    assert decide(xml, n=Decimal(40)) == (result, rules)
    assert decide(xml, n=Decimal(0)) == (without_a_match, [])


@pytest.mark.parametrize("policy", ["UNIQUE", "ANY"])
def test_rules_that_must_not_disagree_fail_when_they_do(policy):
    xml = dmn(table(OVERLAPPING, policy))
    assert decide(xml, n=Decimal(1)) == ("1", [1])
    with pytest.raises(feel.FeelError, match="rules 1, 2 and 3 match"):
        decide(xml, n=Decimal(21))


def test_a_default_output_stands_in_when_no_rule_matches():
    default = "<defaultOutputEntry><text>9</text></defaultOutputEntry></output>"
    assert decide(dmn(table(OVERLAPPING)).replace("</output>", default), n=0) == ("9", [])
    counting = dmn(table(OVERLAPPING, "COLLECT/COUNT")).replace("</output>", default)
    assert decide(counting, n=0) == ("9", [])


def test_a_decision_uses_the_results_of_those_it_requires():
    top = table('Fee || a | b\n9 || "dear" | Fee * n', name="Top", requires=["Fee"])
    xml = dmn(top, table(OVERLAPPING, "COLLECT/MAX", name="Fee"))
    assert read_model(xml).inputs == {"n": "number"}
    assert decide(xml, n="11", Fee="a caller cannot set it") == ('{"a": "dear", "b": 99}', [1])


TYPED = dmn(
    table("""
        n: number | vip: boolean | at: dateTime    | coin = "ETH", "LTC" || ok
        > 999.99  | true         | > @"2030-01-01T00:00:00Z" | -         || true
    """)
)
GOOD = {"n": " 1000.00 ", "vip": "True", "at": "2030-01-02", "coin": "ETH"}


def test_text_is_read_as_its_columns_type():
    assert decide(TYPED, **GOOD) == ("true", [1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n": "1,000"}, "input n: .* use a dot"),
        ({"n": True}, "input n: must be a number, not the boolean true"),
        ({"vip": "yes"}, "input vip: must be a boolean"),
        ({"at": "tomorrow"}, "is not a date"),
        ({"coin": "eth"}, 'input coin: the string "eth" is not among "ETH", "LTC"'),
        ({"n": ...}, "no variable named n"),
    ],
)
def test_an_input_that_does_not_fit_fails_instead_of_missing_its_rule(change, cause):
    given = {name: value for name, value in (GOOD | change).items() if value is not ...}
    with pytest.raises(feel.FeelError, match=cause):
        decide(TYPED, **given)


def test_all_cells_share_one_limit_on_steps():
    rule = "count(for i in 1..30000 return i) || 1\n"
    assert decide(dmn(table(f"n || out\n{rule}")), n=1) == ("null", [])
    with pytest.raises(feel.FeelError, match="more than 200,000 steps"):
        decide(dmn(table(f"n || out\n{rule * 5}")), n=1)


@pytest.mark.parametrize(
    ("xml", "problem"),
    [
        (dmn(table("n || out" + "\n1 || count(for i in 1..40000 return 1)" * 20)), "trying its"),
        (dmn(), "The file: must have 1 to 100 decisions"),
        (dmn('<decision id="a" name="A"><context/></decision>'), "A: must be a decision table"),
        (dmn(table(" || out")), "Risk, input 1: needs an expression"),
        (dmn(table("n || out\n== 1 || 1")), "Risk, rule 1, n: cannot be read"),
        (dmn(table("n: string || out\n> 5 || 1")), "> 5 does not fit a column of type string"),
        (dmn(table('n: number || out\n1, "2" || 1')), "does not fit a column of type number"),
        (dmn(table("n: number || out\n> 1,000 || 1")), "comma"),
        (dmn(table("n || out: string\n1 || high")), 'needs quotes, as in "high"'),
        (dmn(table('n || out = "a"\n1 || "b"')), 'rule 1, out: the string "b" is not among'),
        (dmn(table("n || out\n1 | 2 || 1")), "rule 1: does not have one cell for each column"),
        (dmn(table("n || out", "PRIORITY")), "list that column's values"),
        (dmn(table("n || a | b", "COLLECT/SUM")), "only one output"),
        (dmn(table("n || a | a")), "a name of its own"),
        (dmn(table("n || out", "BEST")), "unknown hit policy BEST"),
        (dmn(table("n || out", requires=["Risk"])), "circle"),
        (dmn(table("n || a", name="Fee"), table("Fee || b")), "Risk: uses Fee, so draw an arrow"),
        (dmn(table("n || out", requires=["Elsewhere"])), "not in this file"),
        (
            dmn(table("n || out\n1 || 1")).replace(
                "<outputEntry", '<outputEntry expressionLanguage="python"'
            ),
            "only FEEL runs here",
        ),
    ],
    ids=lambda value: "" if value.startswith("<") else value[:30],
)
def test_what_cannot_run_is_named(xml, problem):
    (found,) = read_model(xml)
    assert problem in f"{found.name}: {found.why}"


def test_a_diagram_is_not_mistaken_for_a_decision():
    with pytest.raises(Invalid, match="it is a BPMN diagram"):
        read_model('<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"/>')
