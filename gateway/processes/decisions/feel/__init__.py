"""A subset of FEEL on Decimal. docs/reference/feel.md describes it."""

from gateway.processes.decisions.feel.compiler import Expression, expression, unary_tests
from gateway.processes.decisions.feel.functions import to_number
from gateway.processes.decisions.feel.limits import Budget, FeelError
from gateway.processes.decisions.feel.storing import dumps, for_json, from_json, loads
from gateway.processes.decisions.feel.temporal import Months, parse_temporal
from gateway.processes.decisions.feel.values import Value, Variables, kind, literal, to_text

__all__ = [
    "Budget",
    "Expression",
    "FeelError",
    "Months",
    "Value",
    "Variables",
    "dumps",
    "expression",
    "for_json",
    "from_json",
    "kind",
    "literal",
    "loads",
    "parse_temporal",
    "to_number",
    "to_text",
    "unary_tests",
]
