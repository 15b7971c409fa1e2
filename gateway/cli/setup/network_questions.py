"""The questions about a network, its nodes and its wallet. Each answer is checked at once."""

import asyncio
import re

import click

from gateway.cli.setup.network_setup import (
    NetworkSection,
    NetworkSetup,
    one_or_list,
    remind_of_wallet,
    require_kind,
    require_same_wallet,
)
from gateway.cli.setup.questions import ask, explain, until_right
from gateway.cli.setup.wallet import all_stores, confirm_first_address, text_or_file, the_store
from gateway.core.errors import Invalid, Refusal
from gateway.networks.catalog import NODE_KEYS, PRESETS, Catalog, family_of, preset_name
from gateway.networks.families import FAMILIES
from gateway.networks.network import Network
from gateway.networks.set_up import Question
from gateway.stores.stores import Store

OTHER = "other"
_OTHER_CHAINS = {name: each.other_chains for name, each in FAMILIES.items() if each.other_chains}


def ask_for_networks(setup: NetworkSetup, store: Store) -> None:
    """For a new store: a wallet for each network that the config has, and then more networks."""
    for network in Catalog(setup.settings.networks).values():
        if network.livemode == store.livemode:
            ask_for_wallet(setup, store, network)
    while choice := ask_which_network(setup, store):
        ask_about_network(setup, store, *choice)


def ask_which_network(setup: NetworkSetup, store: Store) -> tuple[str, NetworkSection] | None:
    presets = [
        name
        for name, preset in PRESETS.items()
        if preset["livemode"] == store.livemode and name not in setup.settings.networks
    ]
    others = " or ".join(each.title for each in _OTHER_CHAINS.values())
    explain(f'Networks: {", ".join(presets)}, or "{OTHER}" for {others}.')

    def attempt() -> tuple[str, NetworkSection] | None:
        if not (answer := ask("Network to add (Enter for none)")):
            return None
        name = setup.new_name(answer)
        if name == OTHER:
            name = until_right(lambda: setup.new_name(ask("A short name for it")))
            return name, ask_about_other_chain(setup, store, name)
        if name not in PRESETS:
            raise Invalid("network", f"must be one of: {', '.join([*presets, OTHER])}")
        check_choice(setup, store, name, {})
        return name, {}

    return until_right(attempt)


def check_choice(setup: NetworkSetup, store: Store, name: str, section: NetworkSection) -> None:
    require_kind(store, name, _without_nodes(setup, name, section).livemode)


def _without_nodes(setup: NetworkSetup, name: str, section: NetworkSection) -> Network:
    """A node that is never called stands in until the real one is asked for."""
    family = family_of(name, section)
    stand_in = {} if family and not family.needs_node else {"rpc_url": "http://node.invalid"}
    return setup.build(name, stand_in | section)


def ask_about_other_chain(setup: NetworkSetup, store: Store, name: str) -> NetworkSection:
    family, *more = _OTHER_CHAINS
    if more:
        family = click.prompt("Its family", type=click.Choice([family, *more]))
    section: NetworkSection = {
        "family": family,
        "title": ask("Its name for payers", name),
        "livemode": click.confirm("Is its money real?", default=None),
    }
    require_kind(store, name, bool(section["livemode"]))
    section |= {each.setting: _answer_to(each) for each in _OTHER_CHAINS[family].questions}
    check_choice(setup, store, name, section)
    return section


def _answer_to(question: Question) -> object:
    match question.answer:
        case int(least), int(most):
            return click.prompt(question.text, type=click.IntRange(least, most))
        case float(low), float(high):
            return click.prompt(question.text, type=click.FloatRange(low, high))
    return ask(question.text, str(question.answer))


def ask_about_network(
    setup: NetworkSetup, store: Store, name: str, section: NetworkSection
) -> None:
    """The network is saved before its wallet is asked for, so that Ctrl-C does not lose it."""
    network = _without_nodes(setup, name, section)
    if any(preset_name(name, section) in public for public in NODE_KEYS.values()):
        explain(
            'Answer "public" for free endpoints that need no account. They promise nothing, and '
            "their operators see your addresses. Two nodes check each other: put a space between."
        )

    def attempt() -> NetworkSection:
        if nodes := network.ask_for_nodes(_ask_for_urls, ask):
            setup.check_nodes(name, section | nodes)
        return nodes

    if (nodes := until_right(attempt)) or not network.needs_node:
        ask_for_wallet(setup, store, setup.save(name, section | nodes))
    else:
        click.echo(f"{name} was not added.")


def _ask_for_urls(question: str) -> str | list[str]:
    """Also as a list is written in the config."""
    words = re.split(r"\s+|,(?=[\"']|https?:|public)", ask(question, hidden=True))
    return one_or_list(list(dict.fromkeys(filter(None, (each.strip("[]\"',") for each in words)))))


def ask_for_wallet(setup: NetworkSetup, store: Store, network: Network) -> None:
    # An earlier answer may have given it a wallet.
    store = the_store(setup.run(all_stores), store.id)
    if current := store.wallet_for(network):
        is_mine = click.confirm(f"Is {current.destination} yours on {network.title} too?")
        destination = current.destination if is_mine else None
    else:
        destination = until_right(lambda: _ask_for_destination(setup, network))
    if destination:
        require_same_wallet(the_store(setup.run(all_stores), store.id), network, destination)
        setup.save_wallet(store, network, destination)
    else:
        remind_of_wallet(network.name)


def _ask_for_destination(setup: NetworkSetup, network: Network) -> str | None:
    what = network.wallet_name
    if not (text := ask(f"Your wallet's {what} on {network.title} (Enter for later)")):
        return None
    text = text_or_file(text)
    destination = network.read_wallet(text, _ask_for_kind(network, text))
    asyncio.run(network.check_wallet(destination, setup.settings))
    confirm_first_address(network, destination, None)
    return destination


def _ask_for_kind(network: Network, text: str) -> str | None:
    """Only where the text leaves it open."""

    def fits(kind: str | None) -> bool:
        try:
            return bool(network.read_wallet(text, kind))
        except Refusal:
            return False

    kinds = network.wallet_kinds
    if not kinds or fits(None) or not (choices := list(filter(fits, kinds.titles))):
        return None
    return str(click.prompt(f"Its {kinds.name}", type=click.Choice(choices, case_sensitive=False)))
