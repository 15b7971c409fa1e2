"""The options and the help that the families add to `wallet` and `network add`."""

from pathlib import Path
from typing import Any

import click

from gateway.networks.catalog import NODE_KEYS
from gateway.networks.families import FAMILIES
from gateway.networks.set_up import flag_of

_KINDS = {kinds.field: kinds for each in FAMILIES.values() if (kinds := each.wallet_kinds)}
_NODE_FLAGS = {key: text for each in FAMILIES.values() for key, text in each.node_flags.items()}


def wallet_help() -> str:
    return "\n\n".join(each.wallet_hint for each in FAMILIES.values() if each.wallet_hint)


def kind_options() -> list[click.Option]:
    return [
        click.Option([flag_of(field)], help=f"{kinds.hint} One of: {', '.join(kinds.titles)}.")
        for field, kinds in _KINDS.items()
    ]


def node_options() -> list[click.Option]:
    file = click.Path(dir_okay=False, path_type=Path)
    return [
        click.Option([flag_of(key)], multiple=True, metavar="URL", help=text)
        if key in NODE_KEYS
        else click.Option([flag_of(key)], type=file if key.endswith("_file") else str, help=text)
        for key, text in _NODE_FLAGS.items()
    ]


def gathered(options: dict[str, Any]) -> dict[str, Any]:
    """With those of the families that were given put under `kinds` and `nodes`."""
    for name, keys in (("kinds", _KINDS), ("nodes", _NODE_FLAGS)):
        if given := {key: value for key in keys if (value := options.pop(key, None))}:
            options[name] = given
    return options
