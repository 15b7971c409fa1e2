"""A store's view of the merchant API."""

from decimal import Decimal
from uuid import uuid4

import httpx

from tests.support.waiting import eventually


def _add_demanded_key(request):
    if request.method == "POST" and request.url.path.endswith(("/payout", "/refund")):
        request.headers.setdefault("Idempotency-Key", str(uuid4()))


class Shop:
    def __init__(self, url, api_key, store_id=None):
        self.api_key = api_key
        self.store_id = store_id
        self.http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {api_key}"},
            trust_env=False,
            timeout=60,
            # Tests kill the server, which would leave kept connections dead.
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=False,
            event_hooks={"request": [_add_demanded_key]},
        )

    def get(self, path, **params):
        return _json(self.http.get(path, params=params))

    def post(self, path, **body):
        return _json(self.http.post(path, json=body))

    def items(self, path, **params):
        return self.get(path, limit=1000, **params)["items"]

    def create(self, amount="100", **fields):
        return self.post("/payment", amount=amount, **fields)

    def quoted(self, amount="100", network="dev-a", asset="USDC", **fields):
        return self.create(amount, network=network, asset=asset, **fields)

    def path(self, payment, action=""):
        return f"/payment/reference/{payment['reference_id']}{action}"

    def read(self, payment):
        return self.get(self.path(payment))

    def wait_until(self, payment, is_done):
        return eventually(
            lambda: is_done(current := self.read(payment)) and current, lambda: self.read(payment)
        )

    def wait_for(self, payment, status):
        return self.wait_until(payment, lambda current: current["status"] == status)

    def wait_for_deposits(self, payment, *statuses):
        return self.wait_until(
            payment,
            lambda current: (
                sorted(each["status"] for each in current["deposits"]) == sorted(statuses)
            ),
        )

    def events(self, payment):
        return self.items("/event", reference_id=payment["reference_id"])

    def event_names(self, payment):
        return [event["event"] for event in self.events(payment) if "sequence" in event]

    def alerts(self, kind):
        """Each one's message, and the page that it links to."""
        found = (each for each in self.items("/event") if each["event"] == f"alert.{kind}")
        return [(each["message"], each["link"].partition(self.store_id)[2]) for each in found]

    def follow_ups(self, payment):
        found = self.items("/follow-up", reference_id=payment["reference_id"])
        return sorted((each["reason"], Decimal(each["amount"])) for each in found)

    def delivery(self, payment, event):
        deliveries = self.items("/delivery", reference_id=payment["reference_id"])
        return next((each for each in deliveries if each["event"] == event), None)

    def wait_for_delivery(self, payment, event, status=None, attempts=0):
        def probe():
            found = self.delivery(payment, event)
            fits = (
                found and status in (None, found["status"]) and len(found["attempts"]) >= attempts
            )
            return fits and found

        return eventually(probe, lambda: self.delivery(payment, event))

    def subscribe(self, receiver, **fields):
        endpoint = self.post("/webhook-endpoint", url=f"{receiver.url}/hook", **fields)
        receiver.secret, receiver.endpoint_id = endpoint["secret"], endpoint["id"]
        return receiver

    def network(self, name):
        return next(each for each in self.items("/network") if each["id"] == name)


def _json(reply):
    assert reply.is_success, reply.text
    return reply.json()


def pay(chain, payment, amount=None, asset=None):
    quote = payment["quote"]
    return chain.pay(quote["address"], asset or quote["asset"], Decimal(amount or quote["amount"]))


def pay_and_confirm(chain, payment, amount=None, asset=None):
    tx_hash = pay(chain, payment, amount, asset)
    chain.mine(2)
    return tx_hash
