"""Networks that are read without blocks, where no payment has an address of its own.

The model does no matching. It is told whom each sender meant, and holds the gateway to that.
"""

import time
from collections import Counter
from decimal import Decimal

from tests.simulation.model.facts import Finding
from tests.simulation.model.witness import Block, Transfer, Witness

# The recipient of money that reaches the merchant, and that nothing ties to a payment.
NOBODY = "nobody"
# A node's last block vouches for the time until the next is due, which on Tron is this long.
VOUCHED_SECONDS = 3


class FeedWitness(Witness):
    """Each transaction stands for a block. A payment's id stands for its address."""

    def __init__(self, network):
        super().__init__(network, rpc=None)
        # When a node stopped following the chain for a while, and from when it may lack blocks.
        self.freezes = []
        # What a node has denied while it seemed healthy.
        self.hidden = set()
        # What a wallet has called paid without saying when.
        self.undated = set()
        # By transaction, the payments that the API agreed to give it to.
        self.assignments = {}
        self.dismissals = set()

    def note(self, tx_hash, recipient, asset, amount):
        block = Block(tx_hash, "", len(self.chain), int(time.time()))
        transfer = Transfer(self.network, block, tx_hash, None, recipient.lower(), asset, amount)
        block.transfers.append(transfer)
        self.blocks[tx_hash] = block
        self.chain.append(block)
        self._received[transfer.recipient].append(transfer)

    def note_final(self, tx_hash):
        if block := self.blocks.get(tx_hash):
            block.final_at = block.deep_enough_to_hurry_at = time.time()

    def note_moved(self, tx_hash):
        if block := self.blocks.get(tx_hash):
            block.seen_at = time.time()

    def note_lost(self, tx_hash):
        block = self.blocks[tx_hash]
        block.gone_at = time.time()
        self.chain.remove(block)

    def note_assigned(self, tx_hash, reference_id):
        (transfer,) = self.blocks[tx_hash].transfers
        self.assignments.setdefault(tx_hash, []).append(reference_id)
        if transfer.recipient == NOBODY:
            transfer.recipient = reference_id.lower()
            self._received[transfer.recipient].append(transfer)

    def may_have_missed(self, transfer, deadline):
        return transfer.tx_hash in self.hidden or any(
            deadline - VOUCHED_SECONDS <= at and blind_from <= transfer.block.seen_at
            for at, blind_from in self.freezes
        )

    def may_be_backdated(self, transfer):
        return transfer.tx_hash in self.undated


def check_unmatched(store, shown, witnesses):
    """Every store at the address sees it, until one of them assigns it."""
    own = {order.reference_id for order in store.orders}
    expected = Counter()
    for witness in witnesses.values():
        for each in witness.sent_to(NOBODY):
            first, *others = witness.assignments.get(each.tx_hash, [None])
            if others:
                yield Finding("assigned once", each.tx_hash, f"it went to {first} and {others}")
            is_dismissed = (store.name, each.tx_hash) in witness.dismissals
            decision = "assigned" if first else "dismissed" if is_dismissed else "open"
            if first is None or first in own:
                money = each.network, each.tx_hash, each.asset, each.amount
                expected[*money, "confirmed", decision, first] += 1
    listed = Counter(
        (
            *(each["network"], each["tx_hash"], each["asset"], Decimal(each["amount"])),
            *(each["status"], each["decision"], each["reference_id"]),
        )
        for each in shown.unmatched
    )
    for key in expected.keys() | listed.keys():
        if expected[key] != listed[key]:
            detail = f"{store.name} lists {key} {listed[key]} times, and not {expected[key]}"
            yield Finding("unmatched money is listed", key[1], detail)
