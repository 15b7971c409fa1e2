"""The fields that the watcher reads from a node's replies. Quantities stay hex until needed."""

from msgspec import Struct, field

from gateway.chain.model import Header
from gateway.core.clock import from_unix_seconds


class BlockHeader(Struct, rename="camel", gc=False):
    number: str
    hash: str
    parent_hash: str
    timestamp: str

    def header(self) -> Header:
        time = from_unix_seconds(int(self.timestamp, 16))
        return Header(int(self.number, 16), self.hash, self.parent_hash, time)


class Transaction(Struct, gc=False):
    """Lenient, so that a type of transaction not yet invented cannot stop the watcher."""

    hash: str
    sender: str | None = field(name="from", default=None)
    nonce: str | None = None
    to: str | None = None
    value: str | None = None

    @property
    def spend(self) -> str:
        return f"{self.sender}:{self.nonce}" if self.sender and self.nonce else self.hash


class FullBlock(BlockHeader, rename="camel", gc=False):
    transactions: list[Transaction]


class Log(Struct, rename="camel", gc=False):
    address: str
    topics: list[str]
    data: str
    block_hash: str
    transaction_hash: str


class Receipt(Struct, rename="camel", gc=False):
    block_hash: str
    status: str


class KnownTransaction(Struct, gc=False):
    hash: str
