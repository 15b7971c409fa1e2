"""The key, the server and the store."""

from msgspec import Struct

from gateway.stores.stores import Store
from gateway.web.api.operations import Call, Operations
from gateway.web.btcpay.permissions import VIEW_STORE, for_store
from gateway.webhooks.btcpay import method_id

# That of the API which is served. Plugins switch features on by it.
VERSION = "2.2.0"

Json = dict[str, object]

operations = Operations()


class AnyInput(Struct):
    """What is not known is ignored, as BTCPay does."""


@operations.add("GET", "/api-keys/current")
async def get_key(call: Call, query: AnyInput) -> Json:
    permissions = for_store(call.caller.permissions, call.store.id)
    return {"apiKey": call.key, "label": call.caller.name, "permissions": permissions}


@operations.add("GET", "/server/info")
async def get_server(call: Call, query: AnyInput) -> Json:
    can_be_paid = await call.services.payments.offers.open_networks(call.unit, call.store, call.now)
    return {
        "version": VERSION,
        "onion": "",
        "supportedPaymentMethods": list(methods_of(call)),
        # Plugins take false to mean that nobody can pay.
        "fullySynched": bool(can_be_paid),
        "syncStatus": [],
    }


@operations.add("GET", "/stores", permission=VIEW_STORE)
async def list_stores(call: Call, query: AnyInput) -> list[Json]:
    return [_shown(call.store)]


@operations.add("GET", "/stores/{store}", permission=VIEW_STORE)
async def get_store(call: Call, query: AnyInput) -> Json:
    return _shown(call.store)


@operations.add("GET", "/stores/{store}/payment-methods", permission=VIEW_STORE)
async def list_methods(call: Call, query: AnyInput) -> list[Json]:
    return [{"paymentMethodId": each, "enabled": True} for each in methods_of(call)]


def methods_of(call: Call) -> dict[str, tuple[str, str]]:
    """The network and the asset of each."""
    return {
        method_id(call.services.catalog, network.name, symbol): (network.name, symbol)
        for network in call.services.payments.offers.networks_of(call.store)
        for symbol in filter(call.store.accepts, network.assets)
    }


def _shown(store: Store) -> Json:
    return {
        "id": store.id,
        "name": store.name,
        "website": None,
        "brandColor": store.colour,
        "defaultCurrency": store.currency,
        "invoiceExpiration": store.expiry_seconds,
        "monitoringExpiration": 86_400,
        "speedPolicy": "MediumSpeed",
        "paymentTolerance": float(store.tolerance_percent),
        "archived": False,
        "anyoneCanCreateInvoice": False,
        "lazyPaymentMethods": True,
        "redirectAutomatically": False,
    }
