"""Text to a syntax tree, or to a message that says where it goes wrong."""

from functools import cache
from typing import TYPE_CHECKING, Any

from gateway.processes.decisions.feel.limits import MAX_CHARACTERS, FeelError

if TYPE_CHECKING:
    from lark import Lark, Tree

# What people bring from other languages and from word processors.
_HINTS = {
    "==": "equality is written =",
    "<>": "write !=",
    "&&": "write and",
    "||": "write or",
    "${": "write the expression alone, without ${ }",
    "=>": "write >=",
    "=<": "write <=",
    "'": 'text goes in straight double quotes, "like this"',
    "\u201c": 'text goes in straight double quotes, "like this"',
    "\u201e": 'text goes in straight double quotes, "like this"',
    "!": "write not(...)",
    '"': "the text has no closing quote",
}


@cache
def _parser() -> "Lark":
    from lark import Lark

    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", start=["expr", "tests"])


def parse(text: str, start: str) -> "Tree[Any]":
    from lark import UnexpectedInput, UnexpectedToken

    if len(text) > MAX_CHARACTERS:
        raise FeelError(f"is longer than {MAX_CHARACTERS:,} characters")
    if not text:
        raise FeelError("is empty")
    try:
        return _parser().parse(text, start)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise FeelError("ends too soon") from None
        at = error.pos_in_stream or 0
        hints = (
            f": {hint}"
            for slip, hint in _HINTS.items()
            if text.startswith(slip, at) or (len(slip) == 2 and text.startswith(slip, at - 1))
        )
        raise FeelError(
            f"cannot be read from character {at + 1} ({text[at : at + 20]}){next(hints, '')}"
        ) from None
