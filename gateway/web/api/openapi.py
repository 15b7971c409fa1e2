"""The OpenAPI 3.1 document, from the same structs that check and encode the calls."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from gateway.payments.view import PaymentObject
from gateway.web.api.operations import Operation
from gateway.web.problems import MEDIA_TYPE, Problem

Json = dict[str, Any]

_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat within 24 hours gets the first 2xx answer.",
    "schema": {"type": "string", "maxLength": 255},
}


class PaymentEvent(PaymentObject):
    event: str
    event_id: str
    timestamp: int
    timestamp_ms: int


def openapi_document(operations: Sequence[Operation], prefix: str, public_url: str) -> Json:
    bodies = [each.input for each in operations if each.input and each.method != "GET"]
    shapes = [Problem, PaymentEvent, *bodies, *(each.output for each in operations)]
    references, components = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(shapes, references, strict=True))
    paths: dict[str, Json] = {}
    for operation in operations:
        entry = _entry(operation, schemas)
        paths.setdefault(prefix + operation.path, {})[operation.method.lower()] = entry
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tillwatch", "version": version("tillwatch")},
        "servers": [{"url": public_url}],
        "security": [{"apiKey": []}],
        "paths": paths,
        "webhooks": {
            "payment": {
                "post": {
                    "description": "A `payment.*` event, signed as Standard Webhooks says.",
                    "requestBody": {"content": _json(schemas[PaymentEvent])},
                    "responses": {"2XX": {"description": "Anything else is retried."}},
                }
            }
        },
        "components": {
            "schemas": components,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry(operation: Operation, schemas: dict[Any, Json]) -> Json:
    success: Json = {"description": HTTPStatus(operation.status).phrase}
    if operation.output is not NoneType:
        success["content"] = _json(schemas[operation.output])
    problem = {"description": "A problem", "content": {MEDIA_TYPE: {"schema": schemas[Problem]}}}
    entry: Json = {
        "operationId": operation.handler.__name__,
        "tags": [operation.path.split("/")[1]],
        "description": operation.description,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", operation.path)
        ],
        "responses": {str(operation.status): success, "default": problem},
    }
    if operation.method == "POST":
        entry["parameters"].append(_IDEMPOTENCY_KEY)
    if operation.input and operation.method == "GET":
        fields = msgspec.json.schema(operation.input)["$defs"][operation.input.__name__]
        entry["parameters"] += [
            # An absent parameter is the only way for a query string to say null.
            {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
            for name, schema in fields["properties"].items()
        ]
    elif operation.input:
        entry["requestBody"] = {"required": True, "content": _json(schemas[operation.input])}
    return entry


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
