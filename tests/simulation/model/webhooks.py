"""Holds what reached the shop against the event feed."""

import base64
import hmac
import json
from collections import defaultdict

from tests.simulation.model.facts import OPEN, PAID, PAID_EVENTS, Finding


def check_webhooks(store, shown):
    feed = {each["event_id"]: each for each in shown.events}
    polled = store.polled_events
    if store.lost_times:
        is_whole = feed.keys() <= set(polled) and all(
            key in feed or store.may_be_lost(store.raised_at[key]) for key in polled
        )
    else:
        is_whole = polled == list(feed)
    if not is_whole:
        missed = sorted(feed.keys() - set(polled) or feed.keys() ^ set(polled))[:3]
        yield Finding("a poller misses nothing", store.name, f"the feed differs, in {missed}")

    key = base64.b64decode(store.webhook_secret.removeprefix("whsec_"))
    bodies, taken, shipments, heard = {}, set(), defaultdict(set), defaultdict(set)
    for headers, body, was_taken in store.webhooks:
        delivery, event = headers["webhook-id"], json.loads(body)
        signed = f"{delivery}.{headers['webhook-timestamp']}.".encode() + body
        signature = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        if signature not in headers["webhook-signature"].split():
            yield Finding("validly signed", delivery, f"{event['event']} is not")
        if feed.get(event["event_id"]) == event:
            if bodies.setdefault(delivery, body) != body:
                yield Finding("webhooks are the feed's events", delivery, "its bytes changed")
            if was_taken:
                taken.add(event["event_id"])
        elif not store.may_be_lost(event["timestamp_ms"] / 1000):
            yield Finding("webhooks are the feed's events", delivery, f"{event['event']} is not")
        if "sequence" in event:
            heard[event["reference_id"]].add((event["timestamp_ms"], event["sequence"]))
        # This shop's only guard against shipping twice is to remember delivery ids.
        if event["event"] in PAID_EVENTS:
            shipments[event["invoice_id"]].add(delivery)

    for invoice_id, deliveries in shipments.items():
        if len(deliveries) > 1:
            yield Finding("one fulfilment", invoice_id, f"shipped for {sorted(deliveries)}")

    # A shop that goes by `sequence` would take a newer event for an old one, and not ship.
    for reference_id, events in heard.items():
        numbers = [sequence for _, sequence in sorted(events)]
        if numbers != sorted(set(numbers)):
            yield Finding("events in order", reference_id, f"the shop was sent {numbers}")

    undone = {
        each["reference_id"] for each in shown.payments if each["closed_reason"] == "reversed"
    }
    for event in shown.events:
        is_payment = event["event"].startswith("payment.")
        is_brief = event["event"] == "payment.progress" and event["status"] in OPEN
        is_dropped = is_payment and event["status"] in PAID and event["reference_id"] in undone
        if not (event["event_id"] in taken or is_brief or is_dropped):
            subject = event.get("reference_id") or event["event_id"]
            yield Finding("events reach the shop", subject, f"{event['event']} did not")
