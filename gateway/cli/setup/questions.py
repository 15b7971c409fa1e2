"""Asking at a terminal."""

import textwrap
from collections.abc import Callable
from typing import TypeVar

import click

from gateway.core.errors import Refusal

T = TypeVar("T")


def explain(text: str) -> None:
    click.echo("\n" + textwrap.fill(text, 80, break_on_hyphens=False))


def ask(question: str, default: str = "", *, hidden: bool = False) -> str:
    """Gives "" for no answer. Ctrl-C and the end of the input raise `click.Abort`."""
    answer = click.prompt(question, default, hide_input=hidden, show_default=bool(default))
    return str(answer).strip()


def until_right(attempt: Callable[[], T]) -> T:
    """Shows why an answer is refused, and asks again."""
    while True:
        try:
            return attempt()
        except Refusal as refusal:
            click.secho(f"  {refusal}", fg="red")
