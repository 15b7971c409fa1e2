"""The nodes, the watchers and the wallets."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import timedelta

from gateway.chain.model import Examined, is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.chain.usage import load_usage
from gateway.core import clock
from gateway.core.errors import Refusal
from gateway.networks.network import Network, PerQuoteNetwork
from gateway.networks.node import QuotaExhausted, Throttled, WrongNode
from gateway.operations.doctor.findings import Finding, Findings, NodeState, Patient
from gateway.payments.reports.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.stores import Store

# Where blocks come at set times, one from further ahead than this means that our clock is slow.
FUTURE_BLOCK = timedelta(seconds=30)
BLOCK_TIME_TOLERANCE = 0.2


async def check_networks(patient: Patient) -> Findings:
    networks = list(patient.catalog.values())
    if not networks:
        remedy = "Add a [networks.NAME] section to the settings."
        yield Finding("fault", "networks", "None is configured.", remedy)
    states = await asyncio.gather(*(patient.examine_nodes(patient.database, n) for n in networks))
    for network, nodes in zip(networks, states, strict=True):
        found = [_judge_node(network, number, node) for number, node in enumerate(nodes, 1)]
        has_good_node = any(each.level == "ok" for each in found)
        for each in found:
            is_covered = has_good_node and each.level == "fault"
            yield Finding("warning", each.topic, each.text, each.remedy) if is_covered else each
        examined = [each for each in nodes if isinstance(each, Examined)]
        for each in _judge_block_time(network, examined):
            yield each
        yield await _judge_watcher(patient, network)
        yield await _judge_usage(patient, network)


def _judge_node(network: Network, number: int, node: NodeState) -> Finding:
    topic, section = network.name, f"[networks.{network.name}]"
    if isinstance(node, WrongNode):
        remedy = f"Use a node of this network, or correct {section}."
        return Finding("fault", topic, f"Node {number}: {node}.", remedy)
    if isinstance(node, QuotaExhausted):
        remedy = f"Wait for it to renew, add a second node to {section}, or take a larger plan."
        return Finding("fault", topic, f"Node {number}: {node}.", remedy)
    if isinstance(node, Throttled):
        remedy = "Others use this key's rate. Run this again, or give the gateway a key of its own."
        return Finding("warning", topic, f"Node {number}: {node}.", remedy)
    if isinstance(node, Exception):
        remedy = f"Check its URL and login in {section}, and that it runs and has caught up."
        return Finding("fault", topic, f"Node {number}: {node}.", remedy)
    age = clock.now() - node.head.time if node.head else timedelta(0)
    if network.max_head_age and age > network.max_head_age:
        text = f"Node {number}: its last block is {age.total_seconds():.0f} seconds old."
        return Finding("fault", topic, text, "Let it catch up, or correct this machine's clock.")
    if network.max_head_age and network.has_steady_clock and -age > FUTURE_BLOCK:
        text = f"Node {number}: its last block is {-age.total_seconds():.0f} seconds ahead of us."
        return Finding("fault", topic, text, "Correct this machine's clock.")
    if missing := node.missing_methods:
        text = f"Node {number} does not offer {', '.join(missing)}."
        if list(missing) == ["eth_getLogs"]:
            return Finding("ok", topic, f"{text} Receipts stand in for it.")
        return Finding("fault", topic, text, "Use another node or plan.")
    text = f"Node {number} fits the settings"
    text += f", and is at block {node.head.height}." if node.head else "."
    return Finding("ok", topic, text)


def _judge_block_time(network: Network, nodes: Sequence[Examined]) -> Iterator[Finding]:
    measured = next((each.block_seconds for each in nodes if each.block_seconds), None)
    if measured and abs(measured / network.block_seconds - 1) > BLOCK_TIME_TOLERANCE:
        text = f"A block takes {measured:.3g} s, and block_seconds is {network.block_seconds:g}."
        remedy = (
            f"Set block_seconds = {measured:.3g} in [networks.{network.name}], and check that "
            "its counts of confirmations still wait as long as you want."
        )
        yield Finding("warning", network.name, text, remedy)


async def _judge_usage(patient: Patient, network: Network) -> Finding:
    async with patient.database.unit() as unit:
        usage = await load_usage(unit, network.name, clock.now())
    text = f"Its nodes answered {usage.calls_a_day:,} calls in the last 24 hours."
    if usage.is_quota_exhausted:
        text += " A provider has just refused more, as its quota is exhausted."
        remedy = "Add a second node, or take a larger plan."
        return Finding("warning", network.name, text, remedy)
    could_read_blocks = network.has_blocks and network.polls_on_demand
    if could_read_blocks and usage.calls_a_day > (other := network.calls_for_every_block):
        remedy = f'With source = "blocks" it would take about {other:,}.'
        return Finding("warning", network.name, text, remedy)
    return Finding("ok", network.name, text)


async def _judge_watcher(patient: Patient, network: Network) -> Finding:
    name = network.name
    async with patient.database.unit() as unit:
        tip, fault = await load_tip(unit, name), await load_fault(unit, name)
    if fault and fault.halted:
        remedy = "To mend it, read `tillwatch docs networks when-a-network-halts`."
        return Finding("fault", name, f"The watcher has halted: {fault.message}.", remedy)
    if tip and not is_lagging(network, tip, clock.now()):
        place = f"has read up to block {tip.height}" if network.has_blocks else "is up to date"
        return Finding("ok", name, f"The watcher {place}.")
    if fault:
        remedy = "Mend the node. The watcher goes on by itself."
        return Finding("fault", name, f"The watcher is lagging: {fault.message}.", remedy)
    state = f"is behind, at block {tip.height}" if tip else "has read nothing yet"
    remedy = f"Start, or restart, tillwatch serve or tillwatch watch {name}, and let it catch up."
    return Finding("fault", name, f"The watcher {state}.", remedy)


async def check_wallets(patient: Patient) -> Findings:
    if not patient.stores:
        yield Finding("fault", "wallets", "There is no store.", "Run: tillwatch init")
    for store in patient.stores:
        networks = [each for each in patient.catalog.values() if each.livemode == store.livemode]
        found = [await _try_wallet(patient, store, network) for network in networks]
        for each in found:
            yield each
        if not any(each.level == "ok" for each in found):
            kind = "live" if store.livemode else "test"
            remedy = f"Configure a {kind} network, and confirm a wallet for it."
            yield Finding("fault", "wallets", f"{store.name} can take no payment.", remedy)
        async with patient.database.unit() as unit:
            wallets = await describe_wallets(unit, store, patient.catalog)
        for wallet in wallets:
            if wallet.active and (wallet.gap_limit or 0) > USUAL_GAP_LIMIT:
                text = (
                    f"{store.name} has a run of unpaid addresses on {', '.join(wallet.networks)}."
                )
                remedy = f"Set your own wallet's gap limit to {wallet.gap_limit} or more."
                yield Finding("warning", "wallets", text, remedy)


async def _try_wallet(patient: Patient, store: Store, network: Network) -> Finding:
    """One that is asked for each quote can fail at any time."""
    if isinstance(network, PerQuoteNetwork) and (wallet := store.wallet_for(network)):
        try:
            await network.check_wallet(wallet.destination, patient.settings)
        except Refusal as refusal:
            text = f"{store.name} on {network.name}: {refusal.detail.removeprefix('wallet: ')}."
            return Finding("fault", "wallets", text, "Mend that wallet, or set another.")
    return _judge_wallet(store, network)


def _judge_wallet(store: Store, network: Network) -> Finding:
    wallet, name = store.wallet_for(network), network.name
    if wallet is None or name not in wallet.confirmed_on:
        remedy = f"To offer it, run: tillwatch wallet {name} WALLET --store {store.id}"
        return Finding("warning", "wallets", f"{store.name} has no wallet on {name}.", remedy)
    if not wallet.can_receive_on(name):
        text = f"The wallet of {store.name} is a contract elsewhere, and has no code on {name}."
        return Finding("warning", "wallets", text, "Deploy it there, to have the network offered.")
    shown = network.addresses_to_check(wallet.destination)[0]
    return Finding("ok", "wallets", f"{store.name} on {name}: {shown}")
