"""A stand-in for BTCPay's plugins, which holds all that it is told to the published schemas."""

import gzip
import hmac
import json
import re
from functools import cache

import httpx
import pytest
from jsonschema import Draft202012Validator

from gateway.core import clock
from gateway.stores.api_keys import NewKey, create_api_key
from gateway.web.btcpay.permissions import USUAL
from tests.support.gateway import in_database
from tests.support.shared_data import shared_file
from tests.support.waiting import eventually

# Most of a store's settings have no meaning here, and a method's config would be its wallet.
_MAY_LACK_FIELDS = ("StoreData", "GenericPaymentMethodData", "InvoiceMetadata")
_MAY_BE_ABSENT = {"additionalData", "paymentMethods"}


@cache
def published():
    """The paths and the schemas. None where the shared data is absent."""
    try:
        files = shared_file("btcpay-api").glob("*.json.gz")
    except pytest.skip.Exception:
        return None
    paths, schemas = {}, {}
    for part in (json.loads(gzip.decompress(each.read_bytes())) for each in files):
        paths |= {re.sub("{.*?}", "{}", name): each for name, each in part.get("paths", {}).items()}
        schemas |= part.get("components", {}).get("schemas", {})
    return paths, schemas


def _strict(schema, is_whole=True):
    """As JSON Schema, with no field to spare and none missing.

    `allOf` is merged, as the document closes its parts, which nothing could then satisfy.
    """
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _strict(published()[1][name], is_whole and name not in _MAY_LACK_FIELDS)
    merged, fields = {}, {}
    for part in [_strict(each, is_whole) for each in schema.get("allOf", [])]:
        fields |= part.get("properties", {})
        merged |= part
    merged |= {name: schema[name] for name in ("type", "enum") if name in schema}
    if "items" in schema:
        merged["items"] = _strict(schema["items"], is_whole)
    fields |= {name: _strict(each, is_whole) for name, each in schema.get("properties", {}).items()}
    if fields:
        required = sorted(fields.keys() - _MAY_BE_ABSENT) if is_whole else []
        merged |= {"properties": fields, "required": required, "additionalProperties": False}
    return {"anyOf": [merged, {"type": "null"}]} if schema.get("nullable") else merged


def hold_to(schema, body):
    if published():
        Draft202012Validator(_strict(schema)).validate(body)


def _hold_reply(reply):
    path = re.sub(r"\b(sto|pay|whe)_\w+", "{}", reply.request.url.path.removeprefix("/btcpay"))
    # The document has moved these out from under their store.
    path = re.sub(r"/stores/{}(/(invoices|webhooks)/{})", r"\1", path)
    if reply.is_success and published():
        answer = published()[0][path][reply.request.method.lower()]["responses"]["200"]
        assert ("content" in answer) == bool(reply.read())
        if reply.content:
            hold_to(answer["content"]["application/json"]["schema"], reply.json())
    elif not reply.is_success:
        kind = "ValidationProblemDetails" if reply.status_code in (400, 422) else "ProblemDetails"
        hold_to({"$ref": kind}, json.loads(reply.read()))


class Plugin:
    def __init__(self, gateway, shop, permissions=USUAL, key=None):
        new = NewKey("Plugin", "btcpay", "the tests", permissions)
        self.key = key or in_database(
            gateway.database_url,
            lambda unit: create_api_key(unit, shop.store_id, False, new, clock.now()),
        )
        self.store_id, self.secret = shop.store_id, None
        self.http = httpx.Client(
            base_url=f"{gateway.url}/btcpay/api/v1",
            headers={"Authorization": f"token {self.key}"},
            event_hooks={"response": [_hold_reply]},
            trust_env=False,
            verify=False,
            timeout=60,
        )

    def send(self, method, path, **options):
        """A path that begins with ~ is in the store."""
        return self.http.request(method, path.replace("~", f"/stores/{self.store_id}"), **options)

    def call(self, method, path, body=None, **query):
        reply = self.send(method, path, json=body, params=query)
        assert reply.status_code == 200, reply.text
        return reply.json() if reply.content else None

    def invoice(self, amount="100.00", order="1042", currency="USD", **checkout):
        """With the nulls and the oddly typed metadata that the PHP client sends."""
        unset = ("speedPolicy", "paymentMethods", "expirationMinutes", "redirectURL")
        metadata = {"orderId": order, "taxIncluded": "0", "posData": '{"WooCommerce":{}}'}
        body = {"amount": amount, "currency": currency, "metadata": metadata}
        return self.call("POST", "~/invoices", body | {"checkout": dict.fromkeys(unset) | checkout})

    def state(self, invoice):
        read = self.call("GET", f"~/invoices/{invoice['id']}")
        return read["status"], read["additionalStatus"]

    def listen(self, server, **fields):
        body = {"url": server.url + "/?wc-api=btcpaygf_default", "enabled": True, **fields}
        created = self.call("POST", "~/webhooks", body)
        self.server, self.secret = server, created["secret"]
        return created

    def heard(self, invoice):
        """Each has had its signature and its shape checked."""
        bodies = []
        for request in self.server.requests.copy():
            digest = hmac.digest(self.secret.encode(), request.body, "sha256").hex()
            assert request.headers["btcpay-sig"] == f"sha256={digest}"
            bodies.append(body := request.json)
            hold_to({"$ref": f"Webhook{body['type'].removesuffix('Created')}Event"}, body)
        return [each for each in bodies if each["invoiceId"] == invoice["id"]]

    def wait_for(self, invoice, kind, count=1):
        def found():
            return [each for each in self.heard(invoice) if each["type"] == kind][count - 1 :]

        return eventually(found, lambda: self.heard(invoice))[0]
