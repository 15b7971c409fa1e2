"""Finds what a block brings to those whom the merchant's own wallet is to pay. No I/O."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from gateway.chain.model import Sighting
from gateway.networks.evm.fields import HASH_PATTERN
from gateway.networks.node import NodeError
from watchers.evm.movements import Movement
from watchers.evm.replies import FullBlock, quantity

# Whether a movement may be the payment of a payout.
MayPay = Callable[[Movement], bool]

# A payee's address has other traffic, and anyone can send it dust. This allows for a wrong digit.
_FACTOR = 10


def near_to(asked: Mapping[tuple[str, str], Sequence[int]]) -> MayPay:
    """Takes the units that are asked for, by payee and asset."""

    def may_pay(moved: Movement) -> bool:
        return any(
            units <= _FACTOR * quantity(moved.amount) <= units * _FACTOR**2
            for units in asked.get((moved.recipient, moved.asset), ())
        )

    return may_pay if asked else lambda _: False


def payments_in(
    block: FullBlock, moved: Sequence[Movement], gateways_own: Collection[str]
) -> Iterator[Sighting]:
    """What the gateway's own wallets and addresses send is booked with its sending or its sweep."""
    transactions = {tx.hash: tx for tx in block.transactions} if moved else {}
    for tx_hash, sender, recipient, asset, amount in moved:
        tx = transactions.get(tx_hash)
        signer, called = ((tx.sender or "").lower(), (tx.to or "").lower()) if tx else ("", "")
        # Coin that a trace shows was sent by the contract that was called, such as a multisig.
        sender = sender or (signer if called == recipient else called)
        if not re.match(HASH_PATTERN, tx_hash) or not sender.isprintable():
            raise NodeError("it sent a malformed transaction")
        if signer not in gateways_own and sender not in gateways_own:
            yield Sighting(tx_hash, recipient, asset, quantity(amount), sender_key=sender)
