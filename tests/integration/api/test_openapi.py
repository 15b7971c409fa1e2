"""The OpenAPI document tells the truth, about answers to generated calls and about webhooks."""

import html
import json
import os
import re
import subprocess

import httpx
import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from gateway.core import clock
from gateway.infra.events.alerts import raise_alert
from gateway.infra.events.outbox import EVENT_TYPES
from gateway.infra.host import docs
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy
from gateway.web.api.routes import OPERATIONS, PREFIX
from tests.support.diagrams.bpmn import diagram
from tests.support.diagrams.dmn import risk_table
from tests.support.diagrams.processes import publish, switch_on
from tests.support.gateway import in_database
from tests.support.outside.servers import Receiver
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually

# For each operation, of valid calls and again of invalid ones.
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 12))
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


class Fuzzer:
    """Mixes a store's real ids and names into generated calls, to get past the 400s and 404s."""

    def __init__(self, gateway, shop, receiver, chain):
        self._gateway, self._shop = gateway, shop
        self.hook_url = f"{receiver.url}/hook"
        self.schema = schemathesis.openapi.from_dict(shop.get("/openapi.json"))
        self.schema.config.generation.update(with_security_parameters=False)
        self.session = requests.Session()
        self.session.trust_env = False

        for _ in range(3):
            shop.subscribe(receiver, events=["payment.filled", "payment.cancelled"])
        short, over = shop.quoted("10"), shop.quoted("10", invoice_id="1", customer_id="1")
        pay_and_confirm(chain, short, "4")
        tx_hash = pay_and_confirm(chain, over, "20")
        shop.wait_for(over, "OVER_FILLED")
        shop.wait_for(short, "PARTIALLY_FILLED")
        shop.post(shop.path(short, "/cancel"))
        check = shop.post("/transaction-check", network="dev-a", tx_hash=tx_hash)
        shop.create(), shop.quoted()
        xml = diagram("start -> a -> b -> a")
        process = publish(switch_on(gateway, shop), xml)
        for _ in range(10):
            process.start()
        shop.post("/decision", xml=risk_table())
        shop.post("/decision/risk/publish")
        shop.http.patch("/decision/risk", json={"xml": risk_table(5)})
        shop.post("/decision/risk/experiment")
        shop.post("/decision/risk/evaluate", inputs={"amount": 9})
        shop.post("/case", title="Odd")

        self._ids = {"transaction-check": [check["id"]]}
        self._values = {
            "amount": ["19.99", 5, "0.01", "999999999999999"],
            "currency": ["USD", "jpy", "ETH"],
            "network": ["dev-a", "dev-b"],
            "asset": ["ETH", "USDC"],
            "tx_hash": [tx_hash],
            "xml": [xml, risk_table(7)],
            "inputs": [{"amount": "19.99"}, {"amount": [1]}],
            "return_url": [self.hook_url],
            "events": [["*"], ["follow_up.*"]],
            "created_from": ["0001-01-01", "2020-01-01T00:00:00+14:00"],
            "created_before": ["9999-12-31T23:59:59-23:00"],
            "reference_id": self._ids_of("payment"),
            "endpoint_id": self._ids_of("webhook-endpoint"),
            "event_id": self._ids_of("event"),
        }

    def _ids_of(self, resource):
        """Asked again while there are none, as a generated call may make the first."""
        if not self._ids.get(resource):
            listed = self._shop.http.get(f"/{resource}").json().get("items", [])
            self._ids[resource] = [
                each.get("id") or each.get("event_id") or each["reference_id"] for each in listed
            ]
        return self._ids[resource]

    def call(self, operation, case, random):
        ids = self._ids_of(operation.resource)
        for name in case.path_parameters or {}:
            if ids and random.random() < 0.8:
                case.path_parameters[name] = random.choice(ids)
        values = {**self._values, "after": ids}
        for fields in (case.query, case.body):
            for name in fields if isinstance(fields, dict) else ():
                if values.get(name) and random.random() < 0.8:
                    fields[name] = random.choice(values[name])
        self._keep_webhooks_at_home(operation, case)
        headers = {"Authorization": f"Bearer {self._shop.api_key}"}
        return case.call(self._gateway.url, self.session, headers, timeout=60)

    def _keep_webhooks_at_home(self, operation, case):
        """The gateway connects to an endpoint's URL, so a generated one must never reach it."""
        if isinstance(case.body, dict):
            if "url" in case.body:
                case.body["url"] = self.hook_url
        elif operation.resource == "webhook-endpoint" and operation.input and case.method != "GET":
            # Raw bytes could spell an object.
            case.body = []


@pytest.fixture(scope="module")
def fuzzer(shared_gateway, chain):
    shop = shared_gateway.add_store()
    with Receiver() as receiver:
        try:
            yield Fuzzer(shared_gateway, shop, receiver, chain)
        finally:
            for endpoint in shop.items("/webhook-endpoint"):
                shop.http.delete(f"/webhook-endpoint/{endpoint['id']}")
    urls = shared_gateway.sql("SELECT url FROM endpoint WHERE store_id = %s", shop.store_id)
    assert set(urls) == {(f"{receiver.url}/hook",)}


@pytest.mark.parametrize(
    "operation",
    # Deleting comes last, as it takes away what the others work on.
    sorted(OPERATIONS, key=lambda each: each.method == "DELETE"),
    ids=lambda each: each.handler.__name__,
)
def test_no_generated_call_gets_a_500_or_an_undocumented_answer(gateway, fuzzer, operation):
    described = fuzzer.schema[PREFIX + operation.path][operation.method]
    statuses = set()
    modes = [GenerationMode.POSITIVE]
    # Any text is a valid id, so a call that takes nothing else cannot be made invalid.
    if operation.input or operation.method == "POST":
        modes.append(GenerationMode.NEGATIVE)
    for mode in modes:
        # Calls change the store, so a failing one could not be shrunk by running it again.
        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(described.as_strategy(mode), st.randoms(use_true_random=True))
        def check(case, random):
            reply = fuzzer.call(operation, case, random)
            statuses.add(reply.status_code)
            assert reply.status_code != 500, case.as_curl_command()
            case.validate_response(reply, checks=CHECKS)

        check()
    assert statuses and 401 not in statuses


def faults(document, schema, value):
    validator = Draft202012Validator({**schema, "components": document["components"]})
    return [error.message for error in validator.iter_errors(value)]


def body_schema(part):
    return part["content"]["application/json"]["schema"]


def test_every_event_is_in_the_document(shop):
    schemas = shop.get("/openapi.json")["components"]["schemas"]
    bodies = schemas["EventPage"]["properties"]["items"]["items"]["oneOf"]
    events = [schemas[each["$ref"].rpartition("/")[2]]["properties"]["event"] for each in bodies]
    assert sorted(name for each in events for name in each["enum"]) == sorted(EVENT_TYPES)


def test_real_webhooks_and_listed_events_fit_the_document(gateway, shop, receiver, chain):
    with Receiver() as plugin:
        shop.subscribe(plugin, format="coldtill")
        payment = shop.quoted("10", currency="EUR", metadata={"a": [1.5]})
        pay_and_confirm(chain, payment, "20")
        follow_up = receiver.wait_for("follow_up.opened")["follow_up"]
        shop.post(f"/follow-up/{follow_up['id']}/close", note="Kept")
        shop.post(shop.path(shop.create(), "/cancel"))
        policy = ScreeningPolicy("unknown")
        in_database(gateway.database_url, lambda unit: set_screening(unit, shop.store_id, policy))
        shop.post(shop.path(shop.create(), "/simulate"), outcome="paid")
        shop.post(f"/webhook-endpoint/{receiver.endpoint_id}/rotate")
        shop.post(f"/webhook-endpoint/{receiver.endpoint_id}/test")

        async def alert(unit):
            raise_alert(
                unit, shop.store_id, False, "no_rate", "None", clock.now(), link="", symbols="A,B"
            )

        in_database(gateway.database_url, alert)
        eventually(lambda: {each["status"] for each in shop.items("/delivery")} == {"delivered"})

    document = shop.get("/openapi.json")
    sent = [(each.json["event"].split(".")[0], each) for each in receiver.requests]
    sent += [("coldtill_payment", each) for each in plugin.requests]
    # Those take money that moves, and are held against the document where it does.
    of_clearing = {"settlement", "refund", "payout"}
    assert {name for name, _ in sent} == set(document["webhooks"]) - of_clearing
    for name, request in sent:
        webhook = document["webhooks"][name]["post"]
        schema = body_schema(webhook["requestBody"])
        assert faults(document, schema, request.json) == []
        for header in webhook["parameters"]:
            assert faults(document, header["schema"], request.headers[header["name"].lower()]) == []
        if name != "coldtill_payment":
            fields = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            assert set(request.json) <= set(fields["properties"])

    page = body_schema(document["paths"][f"{PREFIX}/event"]["get"]["responses"]["200"])
    assert faults(document, page, shop.get("/event")) == []
    assert faults(document, page, {"items": [{"event": "payment.filled"}], "next": None}) != []


def test_the_reference_has_every_call_and_the_docs_link_only_to_what_is_served(gateway, shop):
    with httpx.Client(base_url=f"{gateway.url}/docs/", trust_env=False, timeout=60) as http:
        served = {name: http.get(name).text for name in (*docs.pages(), "api-reference")}
        assert http.get("nowhere").status_code == 404
    for name, page in served.items():
        assert all(each.startswith("/static/") for each in re.findall(r' src="([^"]*)"', page))
        for target, anchor in re.findall(r'<a href="(?:/docs/)?([^":#]*)(?:#([^"]*))?"', page):
            assert f'id="{anchor}' in served[target or name], (name, target, anchor)

    reference = html.unescape(served["api-reference"])
    shown = re.findall(r'">([A-Z]+)</span>\s*<a href="[^"]*">(/[^<]*)', reference)
    assert sorted(shown) == sorted((each.method, f"/api/v1{each.path}") for each in OPERATIONS)
    example = re.search(r'<code>(curl -X POST "[^"]*/payment".*?)</code>', reference, re.DOTALL)[1]
    environment = {"PATH": os.environ["PATH"], "API_KEY": shop.api_key}
    made = subprocess.run(["sh", "-c", example], env=environment, capture_output=True)
    assert json.loads(made.stdout)["status"] == "PENDING"
