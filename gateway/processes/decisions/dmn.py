"""Reads DMN 1.1 to 1.6 into a model, and names whatever in it cannot run."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from msgspec import Struct

from gateway.core.errors import Invalid
from gateway.processes.decisions import feel
from gateway.processes.decisions.feel.limits import OutOfSteps
from gateway.processes.decisions.model import Decision, Model
from gateway.processes.decisions.table import (
    AGGREGATIONS,
    HIT_POLICIES,
    InputColumn,
    OutputColumn,
    Rule,
    Table,
    checked,
)
from gateway.processes.decisions.types import SAMPLES, kind_named
from gateway.processes.files.safe_xml import read_xml

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

MAX_DECISIONS = 100
MAX_COLUMNS = 50
MAX_PROBLEMS = 50
# For trying all of a file's constant cells.
MAX_TRIAL_STEPS = 1_000_000

_NAMESPACE = re.compile(r"https?://www\.omg\.org/spec/DMN/\d{8}/(?:MODEL/?|dmn\.xsd)")
_DIAGRAM_NAMESPACE = re.compile(r"https?://www\.omg\.org/spec/DMN/\d{8}/DMNDI/?")
_PARTS_WITH_IDS = (
    "decision decisionTable literalExpression input inputExpression output rule inputEntry "
    "outputEntry"
)
_QUOTED = re.compile(r'"[^"]*"')
# "> 1,000" is valid, and means more than 1, or 0. A list such as 1,2,3 is left alone.
_SPLIT_NUMBER = re.compile(r"[<>=.]\s*-?\d+,\d|\d,0\d|(?<![\d,])\d{1,2},\d{3}(?!\d)")


class DecisionProblem(Struct):
    # The id in the XML.
    element: str
    name: str
    why: str


def read_definitions(source: str | bytes) -> "Element":
    root = read_xml(source)
    namespace, _, tag = str(root.tag).removeprefix("{").rpartition("}")
    if tag != "definitions" or not _NAMESPACE.fullmatch(namespace):
        hint = "; it is a BPMN diagram, to import as a process" if "BPMN" in namespace else ""
        raise Invalid("xml", f"is not a DMN file{hint}")
    return root


def for_editor(xml: str) -> str:
    """dmn-js needs an id on every part, and opens only DMN 1.3. Tables are the same in all."""
    from lxml import etree

    root = read_definitions(xml)
    for part in root.iter(*(f"{{*}}{tag}" for tag in _PARTS_WITH_IDS.split())):
        part.set("id", part.get("id") or f"part_{secrets.token_hex(6)}")
    for table in root.iter("{*}decisionTable"):
        policy, aggregation = _policy_of(table)
        table.set("hitPolicy", policy)
        table.set("aggregation", aggregation)
        if not aggregation:
            del table.attrib["aggregation"]
    xml = etree.tostring(root, encoding="unicode")
    xml = _NAMESPACE.sub("https://www.omg.org/spec/DMN/20191111/MODEL/", xml)
    return _DIAGRAM_NAMESPACE.sub("https://www.omg.org/spec/DMN/20191111/DMNDI/", xml)


def read_model(xml: str) -> Model | list[DecisionProblem]:
    reader = _Reader(read_definitions(xml))
    try:
        model = reader.model()
    except OutOfSteps as error:
        return [DecisionProblem("", "The file", f"trying its cells {error.detail}")]
    return reader.problems[:MAX_PROBLEMS] or model


def name_of(element: "Element") -> str:
    return " ".join(element.get("name", "").split())


def _policy_of(table: "Element") -> tuple[str, str]:
    policy = table.get("hitPolicy", "UNIQUE").strip().upper().replace("_", " ")
    return policy, table.get("aggregation", "").strip().upper() if policy == "COLLECT" else ""


def _text(element: "Element | None") -> str:
    found = None if element is None else element.find("{*}text")
    return "" if found is None else "".join(map(str, found.itertext())).strip()


class _Reader:
    def __init__(self, root: "Element") -> None:
        self._root = root
        self.problems: list[DecisionProblem] = []
        self._needed: dict[str, str | None] = {}
        self._mentioned: set[str] = set()
        self._budget = feel.Budget(MAX_TRIAL_STEPS)
        self._declared = {
            *map(name_of, root.iterfind("{*}inputData")),
            *map(name_of, root.iterfind("{*}decision")),
            *map(_text, root.iter("{*}inputExpression")),
        }
        self._aliases = {
            name_of(item): item.findtext("{*}typeRef", "")
            for item in root.iterfind("{*}itemDefinition")
            if item.get("isCollection") != "true"
        }

    def model(self) -> Model:
        elements = {
            each.get("id") or name_of(each): each for each in self._root.iterfind("{*}decision")
        }
        if not 0 < len(elements) <= MAX_DECISIONS:
            self._note(self._root, "The file", f"must have 1 to {MAX_DECISIONS} decisions")
            elements = {}
        requires = {key: self._required(element, elements) for key, element in elements.items()}
        required = set().union(*requires.values())
        try:
            order = list(TopologicalSorter(requires).static_order())
        except CycleError as cycle:
            element = elements[cycle.args[1][0]]
            self._note(element, name_of(element), "requires its own result, through a circle")
            order = []

        keys_by_name = {name_of(element) or key: key for key, element in elements.items()}
        decisions: dict[str, Decision] = {}
        inputs: dict[str, str | None] = {}
        for key in order:
            element, name = elements[key], name_of(elements[key]) or key
            if name in decisions:
                self._note(element, name, "has the same name as another decision")
            self._needed = {}
            logic = self._logic(element, name)
            for needed, kind in self._needed.items():
                source = keys_by_name.get(needed, key)
                if source == key:
                    inputs[needed] = inputs.get(needed) or kind
                elif source not in requires[key]:
                    self._note(element, name, f"uses {needed}, so draw an arrow from that decision")
            if logic:
                decisions[name] = Decision(name, logic, key not in required)
        for given in self._root.iterfind("{*}inputData"):
            variable = given.find("{*}variable")
            if name_of(given) in inputs and variable is not None:
                inputs[name_of(given)] = self._kind(variable) or inputs[name_of(given)]
        return Model(list(decisions.values()), inputs, frozenset(self._mentioned))

    def _note(self, element: "Element", name: str, why: str) -> None:
        self.problems.append(DecisionProblem(element.get("id", ""), name[:200], why))

    @contextmanager
    def _noting(self, element: "Element", name: str) -> Iterator[None]:
        try:
            yield
        except OutOfSteps:
            raise
        except feel.FeelError as error:
            self._note(element, name, error.detail)
        except ArithmeticError:
            self._note(element, name, "a number is out of range")

    def _required(self, decision: "Element", elements: dict[str, "Element"]) -> set[str]:
        links = decision.iterfind("{*}informationRequirement/{*}requiredDecision")
        keys = {link.get("href", "").rpartition("#")[2] for link in links}
        if keys - elements.keys():
            self._note(decision, name_of(decision), "requires a decision that is not in this file")
        return keys & elements.keys()

    def _kind(self, element: "Element") -> str | None:
        type_ref = element.get("typeRef", "")
        return kind_named(self._aliases.get(type_ref, type_ref))

    def _read(
        self,
        element: "Element | None",
        read: Callable[[str], feel.Expression] = feel.expression,
        blank: str = "",
    ) -> feel.Expression:
        language = "" if element is None else element.get("expressionLanguage", "")
        if language and "feel" not in language.lower():
            raise feel.FeelError(f"is written in {language[:60]}, and only FEEL runs here")
        expression = read(_text(element) or blank)
        self._mentioned |= expression.mentioned
        for name in expression.names:
            self._needed.setdefault(name)
        return expression

    def _logic(self, decision: "Element", name: str) -> Table | feel.Expression | None:
        if (table := decision.find("{*}decisionTable")) is not None:
            return self._table(table, name)
        with self._noting(decision, name):
            if (literal := decision.find("{*}literalExpression")) is None:
                raise feel.FeelError("must be a decision table or a literal expression")
            return self._read(literal)
        return None

    def _table(self, table: "Element", name: str) -> Table | None:
        known = len(self.problems)
        inputs, outputs = [], []
        for number, column in enumerate(table.iterfind("{*}input"), 1):
            with self._noting(column, f"{name}, input {number}"):
                inputs.append(self._input(column))
        for number, column in enumerate(table.iterfind("{*}output"), 1):
            with self._noting(column, f"{name}, output {number}"):
                outputs.append(self._output(column))
        if len(inputs) + len(outputs) > MAX_COLUMNS:
            self._note(table, name, f"has more than {MAX_COLUMNS} columns")
        if self.problems[known:]:
            return None
        policy, aggregation = _policy_of(table)
        with self._noting(table, name):
            _check_policy(policy, aggregation, outputs)
        rules = [
            self._rule(rule, number, f"{name}, rule {number}", inputs, outputs)
            for number, rule in enumerate(table.iterfind("{*}rule"), 1)
        ]
        return Table(policy, aggregation or None, inputs, outputs, rules)

    def _allowed(self, element: "Element | None") -> feel.Expression | None:
        allowed = feel.unary_tests(_text(element))
        if allowed.names:
            raise feel.FeelError(f'its allowed values need quotes, as in "{allowed.names[0]}"')
        return None if allowed.text == "-" else allowed

    def _input(self, column: "Element") -> InputColumn:
        source = column.find("{*}inputExpression")
        if source is None or not _text(source):
            raise feel.FeelError("needs an expression, such as the name of a variable")
        expression, kind = self._read(source), self._kind(source)
        if expression.text in expression.names:
            self._needed[expression.text] = kind
        allowed = self._allowed(column.find("{*}inputValues"))
        return InputColumn(expression.text[:60], expression, kind, allowed)

    def _output(self, column: "Element") -> OutputColumn:
        allowed, ranking = self._allowed(column.find("{*}outputValues")), []
        if allowed:
            # Comparisons and ranges allow values, but put them in no order.
            with suppress(feel.FeelError):
                ranking = feel.expression(f"[{allowed.text}]").evaluate({}, budget=self._budget)
            # Raises again if it was the budget that ran out.
            self._budget.spend(0)
        entry = column.find("{*}defaultOutputEntry")
        default = self._read(entry) if _text(entry) else None
        name = name_of(column) or column.get("label", "").strip()
        return OutputColumn(name, self._kind(column), allowed, ranking, default)

    def _rule(
        self,
        element: "Element",
        number: int,
        name: str,
        inputs: list[InputColumn],
        outputs: list[OutputColumn],
    ) -> Rule:
        """Cells without variables are tried now, so that a wrong type does not wait for money."""
        rule = Rule(number, element.findtext("{*}description", "").strip(), {}, [])
        tests, results = element.findall("{*}inputEntry"), element.findall("{*}outputEntry")
        if (len(tests), len(results)) != (len(inputs), len(outputs)):
            self._note(element, name, "does not have one cell for each column")
            return rule
        for index, (cell, column) in enumerate(zip(tests, inputs, strict=True)):
            with self._noting(cell, f"{name}, {column.label}"):
                test = self._read(cell, feel.unary_tests)
                if test.text != "-":
                    rule.tests[index] = test
                self._check_quotes(test, column.kind)
                _check_test(test, column.kind, self._budget)
        for cell, output in zip(results, outputs, strict=True):
            with self._noting(cell, f"{name}, {output.name or 'output'}"):
                result = (
                    feel.expression("null")
                    if _text(cell) == "-"
                    else self._read(cell, blank="null")
                )
                rule.outputs.append(result)
                self._check_quotes(result, output.kind)
                if not result.mentioned:
                    checked(result.evaluate({}, budget=self._budget), output, self._budget)
        return rule

    def _check_quotes(self, cell: feel.Expression, kind: str | None) -> None:
        """A bare word among text is far more often text without its quotes than a variable."""
        if kind == "string" and cell.text in cell.names and cell.text not in self._declared:
            raise feel.FeelError(
                f'text needs quotes, as in "{cell.text}"; for a variable, write ({cell.text})'
            )


def _check_test(test: feel.Expression, kind: str | None, budget: feel.Budget) -> None:
    if _SPLIT_NUMBER.search(_QUOTED.sub("", test.text)):
        raise feel.FeelError(
            f"the comma in {test.text[:60]} parts two tests. Write numbers with a dot for "
            "decimals and no thousands separator, and put a space after a comma"
        )
    if kind and not test.mentioned and not _fits(test, kind, budget):
        raise feel.FeelError(f"{test.text[:60]} does not fit a column of type {kind}")


def _fits(test: feel.Expression, kind: str, budget: feel.Budget) -> bool:
    try:
        test.evaluate({"?": SAMPLES[kind]}, budget=budget)
    except OutOfSteps:
        raise
    except feel.FeelError:
        return False
    return True


def _check_policy(policy: str, aggregation: str, outputs: list[OutputColumn]) -> None:
    names = [column.name for column in outputs]
    if policy not in HIT_POLICIES or (aggregation and aggregation not in AGGREGATIONS):
        raise feel.FeelError(f"has the unknown hit policy {policy[:40]} {aggregation[:40]}".strip())
    if not outputs:
        raise feel.FeelError("needs an output")
    if outputs[1:] and ("" in names or len(set(names)) < len(names)):
        raise feel.FeelError("has several outputs, so each needs a name of its own")
    if aggregation and outputs[1:]:
        raise feel.FeelError(f"can take the {aggregation.lower()} of only one output")
    if policy in ("PRIORITY", "OUTPUT ORDER") and not any(column.ranking for column in outputs):
        raise feel.FeelError(
            "is ordered by its output, so list that column's values, highest first"
        )
