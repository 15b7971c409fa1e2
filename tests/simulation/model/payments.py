"""Holds each payment, and each event that it ever sent, against the chains."""

from collections import Counter, defaultdict
from datetime import datetime
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

from tests.simulation.model.facts import USD_PRICES, Finding
from tests.simulation.model.witness import CONFIRMATIONS

CENT = Decimal("0.01")
OPEN = ("PENDING", "PARTIALLY_FILLED")
PAID = ("FILLED", "OVER_FILLED")
PAID_EVENTS = ("payment.filled", "payment.over_filled")
# Blocks and mempools keep whole seconds.
CLOCK_GRAIN = 1


def check_payments(store, shown, witnesses, sent_at, now):
    """`sent_at` has, for each of the payers' transactions, when its first version was sent."""
    events, follow_ups = defaultdict(list), defaultdict(list)
    for event in shown.events:
        if event["event"].startswith("payment."):
            events[event["reference_id"]].append(event)
    for follow_up in shown.follow_ups:
        follow_ups[follow_up["reference_id"]].append(follow_up)

    payments = {each["reference_id"]: each for each in shown.payments}
    orders = {each.reference_id: each for each in store.orders if each.reference_id}
    for reference_id in orders.keys() - payments.keys():
        yield Finding("one payment per order", reference_id, "it is gone")
    # A request that was refused when repeated may still go through at its first attempt.
    made = Counter(each["invoice_id"] for each in shown.payments)
    for invoice_id in made - Counter(each.invoice_id for each in store.orders):
        yield Finding("one payment per order", invoice_id, f"it has {made[invoice_id]}")
    for address, count in Counter(each.address for each in orders.values()).items():
        if address and count > 1:
            yield Finding("one payment per address", address, f"{count} payments have it")

    for key in payments.keys() & orders.keys():
        case = Case(store, orders[key], payments[key], events[key], witnesses, sent_at, now)
        for rule, details in {
            "credited once": case.check_deposits(),
            "confirmed means confirmed": case.check_blocks(),
            "late means late": case.check_lateness(),
            "events in order": case.check_sequence(),
            "right status": case.check_status(),
            "odd money is reported": case.check_follow_ups(follow_ups[key]),
        }.items():
            for detail in details:
                yield Finding(rule, key, f"{case.order.behaviour}: {detail}")


def is_dust(asset, amount):
    return Decimal(amount) * USD_PRICES[asset] < CENT


class Case:
    def __init__(self, store, order, payment, events, witnesses, sent_at, now):
        self.order, self.payment, self.events = order, payment, events
        self.witnesses, self.sent_at, self.now = witnesses, sent_at, now
        self.deadline = datetime.fromisoformat(payment["expires_at"]).timestamp()
        self.least = order.amount * (1 - store.tolerance)
        self.most = order.amount * (1 + store.tolerance)

        ever = [t for each in witnesses.values() for t in each.ever_sent_to(order.address or "")]
        taken = [each for each in ever if each.network in store.networks]
        self.transfers = [each for each in taken if each.block.is_on_chain]
        self.reorged = [each for each in taken if not each.block.is_on_chain]
        self.astray = [each for each in ever if each not in taken and each.block.is_on_chain]

    def value(self, asset, amount):
        if is_dust(asset, amount):
            return 0
        return Decimal(amount) * USD_PRICES[asset] / USD_PRICES[self.order.currency]

    def worth(self, transfers):
        return sum(self.value(each.asset, each.amount) for each in transfers)

    def listed(self, body, statuses=("confirmed",), late=(False, True)):
        return sum(
            self.value(each["asset"], each["amount"])
            for each in body["deposits"]
            if each["status"] in statuses and each["late"] in late
        )

    def check_deposits(self):
        """The confirmed deposits are the final chain's transfers, and nothing is left hanging."""
        on_chain, credited = defaultdict(Decimal), defaultdict(Decimal)
        for each in self.payment["deposits"]:
            if each["status"] == "confirmed":
                place = (each["block_hash"], each["tx_hash"]) if each["tx_hash"] else ()
                credited[each["network"], each["asset"], *place] += Decimal(each["amount"])
            elif each["status"] != "orphaned":
                yield f"deposit {each['id']} is still {each['status']}"
        for each in self.transfers:
            key = each.network, each.asset, each.block.hash, each.tx_hash
            # A node without traces shows only that the balance rose.
            on_chain[key[:2] if each.is_inner and key not in credited else key] += each.amount
        for key in on_chain.keys() | credited.keys():
            if on_chain[key] != credited[key]:
                yield f"{on_chain[key]} on the chain and {credited[key]} credited, for {key}"

        filled = Decimal(self.worth(self.transfers)).quantize(CENT, ROUND_FLOOR)
        if Decimal(self.payment["filled_amount"]) != filled:
            yield f"filled_amount is {self.payment['filled_amount']}, and the chain has {filled}"

    def check_blocks(self):
        """What any event called confirmed was that deep in some branch, though it be gone now."""
        claims = {
            (each["network"], each["block_hash"], each["tx_hash"])
            for body in (*self.events, self.payment)
            for each in body["deposits"]
            if each["status"] == "confirmed"
        }
        ever = {(each.block.hash, each.tx_hash) for each in (*self.transfers, *self.reorged)}
        for network, block_hash, tx_hash in claims:
            block = self.witnesses[network].blocks.get(block_hash)
            if block is None or (tx_hash and (block_hash, tx_hash) not in ever):
                yield f"block {block_hash} never held {tx_hash}"
            elif block.most_confirmations < CONFIRMATIONS:
                yield f"block {block_hash} had only {block.most_confirmations} confirmations"
        # A hasty verdict shows in the blocks only if a reorg happens to follow it.
        for before, event in pairwise(self.events):
            old = {each["id"] for each in before["deposits"] if each["status"] == "confirmed"}
            for each in event["deposits"]:
                is_new = each["status"] == "confirmed" and each["id"] not in old
                if is_new and not each["dust"] and each["confirmations"] < CONFIRMATIONS:
                    yield f"deposit {each['id']} confirmed with {each['confirmations']} blocks"

    def is_surely_in_time(self, transfer):
        """One that was sent in time and mined after may count or not, by when it was sighted."""
        if self.order.asked & {"cancel", "replace"}:
            return False
        # Expiry waits only for the networks that were quoted.
        is_awaited = transfer.network == self.payment["quote"]["network"]
        return transfer.block.seen_at <= self.deadline and (is_awaited or self.now < self.deadline)

    def is_surely_late(self, transfer):
        # A transfer with no known transaction hands its time to whatever takes its place.
        may_inherit = any(each.is_inner for each in self.reorged)
        return self.sent_at[transfer.tx_hash] > self.deadline + CLOCK_GRAIN and not may_inherit

    def check_lateness(self):
        by_hash = {each.tx_hash: each for each in self.transfers}
        for deposit in self.payment["deposits"]:
            if deposit["status"] == "confirmed" and (transfer := by_hash.get(deposit["tx_hash"])):
                is_wrong = self.is_surely_in_time if deposit["late"] else self.is_surely_late
                if is_wrong(transfer):
                    yield f"deposit {deposit['id']} has late = {deposit['late']}"

    def check_sequence(self):
        numbers = [each["sequence"] for each in self.events]
        if numbers != list(range(1, self.payment["sequence"] + 1)):
            yield f"its events are numbered {numbers}, and it is at {self.payment['sequence']}"
        elif self.events[-1]["status"] != self.payment["status"]:
            yield f"it became {self.payment['status']} without an event"
        if any(one["timestamp_ms"] >= two["timestamp_ms"] for one, two in pairwise(self.events)):
            yield "its events' times do not rise"
        if sum(each["event"] in PAID_EVENTS for each in self.events) > 1:
            yield "it has more than one paid event"

    def check_status(self):
        """Each change of status was called for, and the last one fits the final chain."""
        floor = None
        for before, event in pairwise(self.events):
            if event["event"] in PAID_EVENTS:
                floor = min(self.least, self.listed(event))
            if not self._may_follow(before, event, floor):
                yield (
                    f"{event['event']} {event['sequence']} took it from {before['status']} to "
                    f"{event['status']}, with {self.listed(event)} of {self.order.amount} confirmed"
                )

        status, reason = self.payment["status"], self.payment["closed_reason"]
        in_time = self.worth(filter(self.is_surely_in_time, self.transfers))
        if status in PAID and (floor is None or self.worth(self.transfers) < floor):
            yield f"it is {status} with {self.worth(self.transfers)} of {self.order.amount}"
        if floor is None and in_time >= self.least:
            yield f"it is {status}, though {in_time} of {self.order.amount} came in time"
        if status in OPEN and self.now > self.deadline:
            yield "it is open past its deadline"
        if reason == "reversed" and floor is not None:
            lasting = [each for each in self.transfers if not self._was_ever_given_up(each)]
            # Money that is sent afterwards does not undo a reversal.
            at = next(each for each in self.events if each["event"] == "payment.reversed")
            known = {each["tx_hash"] for each in at["deposits"] if each["status"] == "confirmed"}
            if not self.reorged or (
                self.worth(lasting) >= floor and {each.tx_hash for each in lasting} <= known
            ):
                yield "it was reversed, though its money stayed"
            elif not any(each.was_given_up for each in self.reorged):
                yield "it was reversed before the chain had given up its money"
        for request, outcomes in (("cancel", ["CANCELLED"]), ("replace", OPEN), ("accept", PAID)):
            is_met = (status in outcomes) != (request == "replace") or reason == "reversed"
            if request in self.order.granted and not is_met:
                yield f"it is {status}, though the shop's {request} was granted"

    def _was_ever_given_up(self, transfer):
        return any(each.was_given_up and each.amount == transfer.amount for each in self.reorged)

    def _may_follow(self, before, event, floor):
        asked, status, name = self.order.asked, event["status"], event["event"]
        in_time = self.listed(event, late=[False])
        is_coming = self.listed(event, ("seen", "confirming"), late=[False]) > 0
        if (name, status) == ("payment.filled", "FILLED") and "accept" in asked:
            return before["status"] not in PAID and self.listed(event) > 0
        if before["status"] not in OPEN:
            if name == "payment.reversed":
                is_short = floor is not None and self.listed(event) < floor
                return before["status"] in PAID and status == "CANCELLED" and is_short
            return name == "payment.progress" and status == before["status"]
        if in_time > self.most:
            return (name, status) == ("payment.over_filled", "OVER_FILLED")
        if in_time >= self.least:
            return (name, status) == ("payment.filled", "FILLED")
        match name, status, event["closed_reason"]:
            case "payment.progress", "PENDING" | "PARTIALLY_FILLED", None:
                return (status == "PENDING") == (self.listed(event) == 0)
            case "payment.cancelled", "CANCELLED", "expired":
                return event["timestamp_ms"] >= int(self.deadline * 1000) and not is_coming
            case "payment.cancelled", "CANCELLED", "merchant":
                return "cancel" in asked and not is_coming
            case "payment.replaced", "REPLACED", None:
                return "replace" in asked and not is_coming
        return False

    def check_follow_ups(self, follow_ups):
        status, worth = self.payment["status"], self.worth(self.transfers)
        reasons = {each["reason"] for each in follow_ups if each["resolved_by"] != "gateway"}
        needed = []
        if self.payment["closed_reason"] == "reversed":
            needed.append({"reversed"})
        elif status in PAID and worth > self.most:
            needed.append({"excess", "late"})
        elif status not in (*OPEN, *PAID) and worth:
            needed.append({"short", "late"})
        if self.worth(self.astray):
            needed.append({"unsupported_network"})
        for one_of in needed:
            if not reasons & one_of:
                yield f"{status} with {worth} of {self.order.amount}, and no follow-up {one_of}"
