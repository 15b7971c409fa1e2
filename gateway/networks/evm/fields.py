"""Fields of a node's replies, checked as they are decoded. A wrong one is the node's fault."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from gateway.core import clock
from gateway.networks.network import Header

# A "$" would let a line break through, which shifts every digit of what is read from the end.
HASH_PATTERN = r"^0x[0-9a-f]{64}\Z"

Hash = Annotated[str, Meta(pattern=HASH_PATTERN)]
Hex: Any = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]*\Z")]
Quantity: Any = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,64}\Z")]
# A height, a nonce or a status.
Count: Any = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,12}\Z")]
Timestamp = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{1,9}\Z")]


class HeaderFields(Struct, rename="camel", gc=False):
    number: Count
    hash: Hash
    parent_hash: Hash
    timestamp: Timestamp

    def header(self) -> Header:
        time = clock.from_unix_seconds(int(self.timestamp, 16))
        return Header(int(self.number, 16), self.hash, self.parent_hash, time)
