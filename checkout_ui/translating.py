"""Translates a template once, as it is compiled.

Jinja's own gettext looks up each message on each render, which took half of a page's time.
"""

from collections.abc import Iterator, Mapping

from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream


def translator(words: Mapping[str, str]) -> type[Extension]:
    class Translator(Extension):
        def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
            for token in stream:
                if token.test("name:_") and stream.skip_if("lparen"):
                    yield from _translate_call(stream, words)
                else:
                    yield token

    return Translator


def _translate_call(stream: TokenStream, words: Mapping[str, str]) -> Iterator[Token]:
    """`_("Pay %(store)s", store=x)` becomes `"…" | safe | format(store=x)`, which escapes x."""
    line, _, message = stream.expect("string")
    yield Token(line, "string", words.get(message, message))
    yield from (Token(line, "pipe", "|"), Token(line, "name", "safe"))
    if stream.skip_if("comma"):
        yield from (Token(line, "pipe", "|"), Token(line, "name", "format"))
        yield Token(line, "lparen", "(")
    else:
        stream.expect("rparen")
