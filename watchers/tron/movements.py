"""What a transaction has moved. Only its receipt and its log say so, never its call or result."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gateway.networks.node import NodeError
from gateway.networks.tron.addresses import PREFIX
from watchers.tron.replies import CoinTransfer, Receipt, Transaction

TRANSFER_TOPIC = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# Other notes, such as those of staking, carry amounts that nobody receives.
_PAYING_NOTES = (b"call".hex(), b"suicide".hex())
_WORD = re.compile("[0-9a-f]{64}")
_ADDRESS = re.compile(PREFIX + "[0-9a-f]{40}")


class Movement(NamedTuple):
    """Its addresses are in hexadecimal."""

    asset: str
    sender: str
    recipient: str
    units: int


def movements_of(receipt: Receipt, transaction: Transaction | None, usdt: str) -> list[Movement]:
    """A contract's run needs no `transaction`."""
    if receipt.result == "FAILED" or receipt.receipt.result not in ("", "SUCCESS"):
        return []
    found = [*_logged(receipt, usdt), *_sent_by_contracts(receipt), *_sent_plainly(transaction)]
    return [each for each in found if each.units > 0 and each.sender != each.recipient]


def _logged(receipt: Receipt, usdt: str) -> Iterator[Movement]:
    for log in receipt.log:
        if PREFIX + log.address[-40:] == usdt and log.topics[:1] == [TRANSFER_TOPIC]:
            words = [*log.topics[1:], log.data]
            if len(words) != 3 or not all(map(_WORD.fullmatch, words)):
                raise NodeError("it gave a malformed log of USDT")
            sender, recipient = (PREFIX + word[-40:] for word in words[:2])
            yield Movement("USDT", sender, recipient, int(log.data, 16))


def _sent_by_contracts(receipt: Receipt) -> Iterator[Movement]:
    for call in receipt.internal_transactions:
        parties = call.caller_address, call.to_address
        is_paying = call.note in _PAYING_NOTES and not call.rejected
        if is_paying and all(map(_ADDRESS.fullmatch, parties)):
            units = sum(each.call_value for each in call.values if not each.token_id)
            yield Movement("TRX", *parties, units)


def _sent_plainly(transaction: Transaction | None) -> Iterator[Movement]:
    if transaction and all(each.contract_ret == "SUCCESS" for each in transaction.ret):
        # A node runs only the first.
        for contract in transaction.raw_data.contract[:1]:
            if contract and contract.type == "TransferContract":
                try:
                    sent = msgspec.json.decode(contract.parameter.value, type=CoinTransfer)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    raise NodeError("it gave a malformed transfer of TRX") from None
                yield Movement("TRX", sent.owner_address, sent.to_address, sent.amount)
