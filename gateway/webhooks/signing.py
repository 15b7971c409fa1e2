"""The body and headers of a delivery, in each of the two formats. No I/O."""

import base64
import hmac
import os
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

Format = Literal["standard", "coldtill"]

SECRET_PREFIX = "whsec_"


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()


def body_for(webhook_format: Format, event_body: str) -> bytes:
    """The same bytes for the same event, on every attempt."""
    if webhook_format == "standard":
        return event_body.encode()
    fields: dict[str, Any] = msgspec.json.decode(event_body, type=dict[str, msgspec.Raw])
    if "deposits" in fields:
        deposits = msgspec.json.decode(fields["deposits"])
        fields["payment_info"] = [
            {"transaction_hash": deposit["tx_hash"]}
            for deposit in deposits
            if deposit["status"] != "orphaned" and not deposit["dust"]
        ]
        if bytes(fields["status"]) == b'"PENDING"':
            fields["status"] = "OPEN"
    return msgspec.json.encode(fields)


def headers_for(
    webhook_format: Format,
    delivery_id: str,
    event_type: str,
    body: bytes,
    secrets: Sequence[str],
    timestamp: int,
) -> dict[str, str]:
    """`secrets` has the newest first, then the one before it while a rotation overlaps."""
    if webhook_format == "standard":
        signed = f"{delivery_id}.{timestamp}.".encode() + body
        keys = [base64.b64decode(secret.removeprefix(SECRET_PREFIX)) for secret in secrets]
        digests = [base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys]
        return {
            "content-type": "application/json",
            "webhook-id": delivery_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": " ".join([f"v1,{digest}" for digest in digests]),
        }
    # This header has room for one signature, so the new secret takes over at once.
    digest = hmac.digest(secrets[0].encode(), f"{timestamp}.".encode() + body, "sha256").hex()
    return {
        "Content-Type": "application/json",
        "X-Coldtill-Event": event_type,
        "X-Coldtill-Delivery": delivery_id,
        "X-Coldtill-Timestamp": str(timestamp),
        "X-Coldtill-Signature-V2": f"sha256={digest}",
    }
