from typing import Annotated

from msgspec import Meta

from gateway.chain import checks
from gateway.chain.checks import CheckObject
from gateway.core.errors import Invalid
from gateway.payments.orders import Symbol
from gateway.payments.reports.network_report import NetworkObject, describe_networks
from gateway.payments.reports.wallet_report import WalletObject, describe_wallets
from gateway.web.api.operations import Call, Input, Operations, Page, PageQuery, page_of

operations = Operations()


@operations.add("GET", "/network")
async def list_networks(call: Call, query: PageQuery) -> Page[NetworkObject]:
    """List the networks of the store's kind, and whether a payer can choose each just now."""
    networks = await describe_networks(
        call.unit, call.store, call.services.payments.offers, call.now
    )
    found = [network for network in networks if network.id > (query.after or "")]
    return page_of(found, query, lambda network: network.id)


class CheckRequest(Input):
    network: Symbol
    tx_hash: Annotated[str, Meta(max_length=500)]
    reference_id: Annotated[Symbol, Meta(description="The payment it was meant for.")] | None = None


@operations.add("POST", "/transaction-check", 202)
async def check_transaction(call: Call, body: CheckRequest) -> CheckObject:
    """Have the network's watcher look at a transaction that seems to have been missed."""
    network = call.services.catalog.named(body.network)
    if network.livemode != call.store.livemode:
        raise Invalid("network", f"this store does not take {network.name}", "network_not_offered")
    payment_id = body.reference_id and body.reference_id.strip().lower()
    if payment_id and not await call.services.payments.show(call.unit, call.store.id, [payment_id]):
        raise Invalid("reference_id", "is not a payment of this store")
    tx_hash = network.read_tx_hash(body.tx_hash)
    return await checks.request_check(
        call.unit, call.store.id, network.name, tx_hash, payment_id, call.now
    )


@operations.add("GET", "/transaction-check/{id}")
async def get_transaction_check(call: Call) -> CheckObject:
    """Read what came of a check."""
    return await checks.find_check(call.unit, call.store.id, call.id)


@operations.add("GET", "/wallet")
async def list_wallets(call: Call, query: PageQuery) -> Page[WalletObject]:
    """List the store's wallets, newest first, with the gap limit that each needs."""
    wallets = await describe_wallets(call.unit, call.store, call.services.catalog)
    found = [wallet for wallet in wallets if not query.after or wallet.id < query.after]
    return page_of(found, query, lambda wallet: wallet.id)
