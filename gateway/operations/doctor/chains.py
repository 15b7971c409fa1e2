"""The nodes, the watchers and the wallets."""

import asyncio
from datetime import timedelta

from gateway.chain.model import is_lagging
from gateway.chain.tips import load_fault, load_tip
from gateway.core import clock
from gateway.networks.network import Network
from gateway.networks.node import WrongNode
from gateway.operations.doctor.findings import Finding, Findings, NodeState, Patient
from gateway.payments.wallet_report import USUAL_GAP_LIMIT, describe_wallets
from gateway.stores.stores import Store

# Where blocks come at set times, one from further ahead than this means that our clock is slow.
FUTURE_BLOCK = timedelta(seconds=30)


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
        yield await _judge_watcher(patient, network)


def _judge_node(network: Network, number: int, node: NodeState) -> Finding:
    topic, section = network.name, f"[networks.{network.name}]"
    if isinstance(node, WrongNode):
        remedy = f"Use a node of this network, or correct {section}."
        return Finding("fault", topic, f"Node {number}: {node}.", remedy)
    if isinstance(node, Exception):
        remedy = f"Check its URL and login in {section}, and that it runs and has caught up."
        return Finding("fault", topic, f"Node {number}: {node}.", remedy)
    age = clock.now() - node.time
    if network.max_head_age and age > network.max_head_age:
        text = f"Node {number}: its last block is {age.total_seconds():.0f} seconds old."
        return Finding("fault", topic, text, "Let it catch up, or correct this machine's clock.")
    if network.max_head_age and network.has_steady_clock and -age > FUTURE_BLOCK:
        text = f"Node {number}: its last block is {-age.total_seconds():.0f} seconds ahead of us."
        return Finding("fault", topic, text, "Correct this machine's clock.")
    return Finding("ok", topic, f"Node {number} fits the settings, and is at block {node.height}.")


async def _judge_watcher(patient: Patient, network: Network) -> Finding:
    name = network.name
    async with patient.database.unit() as unit:
        tip, fault = await load_tip(unit, name), await load_fault(unit, name)
    if fault and fault.halted:
        remedy = 'See "When a network halts" in docs/networks.md.'
        return Finding("fault", name, f"The watcher has halted: {fault.message}.", remedy)
    if tip and not is_lagging(network, tip, clock.now()):
        return Finding("ok", name, f"The watcher has read up to block {tip.height}.")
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
        found = [_judge_wallet(store, network) for network in networks]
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
