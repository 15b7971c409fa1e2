"""The fields that we read of Tron's replies. A node leaves out any that is zero or empty."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Address = Annotated[str, Meta(pattern=r"\A41[0-9a-f]{40}\Z")]
Sun = Annotated[int, Meta(le=2**63 - 1)]
Milliseconds = Annotated[int, Meta(ge=0, lt=10**14)]


class CoinTransfer(Struct):
    owner_address: Address
    to_address: Address
    amount: Sun = 0


class _Parameter(Struct):
    # Its fields depend on the type, and strangers choose their contents.
    value: Raw = Raw(b"{}")


class _Contract(Struct):
    type: str = ""
    parameter: _Parameter = field(default_factory=_Parameter)


class _Contents(Struct):
    contract: list[_Contract | None] = []


class _Outcome(Struct, rename="camel"):
    contract_ret: str = "SUCCESS"


class Transaction(Struct):
    id: Id = field(name="txID")
    raw_data: _Contents
    ret: list[_Outcome] = []


class _Log(Struct):
    address: str = ""
    topics: list[str] = []
    data: str = ""


class _CallValue(Struct, rename="camel"):
    call_value: Sun = 0
    # A TRC-10 token's. TRX has none.
    token_id: str = ""


class _Internal(Struct):
    caller_address: str = ""
    to_address: str = field(default="", name="transferTo_address")
    values: list[_CallValue] = field(default_factory=list, name="callValueInfo")
    note: str = ""
    rejected: bool = False


class _Resources(Struct):
    result: str = ""


class Receipt(Struct):
    """What Tron calls a transaction's info."""

    id: Id
    height: int = field(name="blockNumber")
    time: Milliseconds = field(name="blockTimeStamp")
    result: str = ""
    # Only a contract's run has a result here.
    receipt: _Resources = field(default_factory=_Resources)
    log: list[_Log] = []
    internal_transactions: list[_Internal] = []


class _HeaderFields(Struct, rename="camel"):
    number: int = 0
    timestamp: Milliseconds = 0
    parent_hash: str = ""


class _Header(Struct):
    raw_data: _HeaderFields


class Block(Struct):
    id: Id = field(name="blockID")
    block_header: _Header
    transactions: list[Transaction] = []

    @property
    def height(self) -> int:
        return self.block_header.raw_data.number

    @property
    def time(self) -> int:
        return self.block_header.raw_data.timestamp

    @property
    def parent_id(self) -> str:
        return self.block_header.raw_data.parent_hash


_NamedBlock = Annotated[str, Meta(pattern=r"\ANum:[0-9]{1,12},ID:[0-9a-f]{64}\Z")]


class NodeInfo(Struct, rename="camel"):
    block: _NamedBlock
    solidity_block: _NamedBlock


def height_and_id(named: str) -> tuple[int, str]:
    height, _, block_id = named.removeprefix("Num:").partition(",ID:")
    return int(height), block_id


class Account(Struct):
    balance: int = 0
    # It shows that the owner has sent something, even if just as much came in.
    last_used: int = field(default=0, name="latest_opration_time")


class CallResult(Struct):
    constant_result: list[str] = []


class Row(Struct):
    """Of TronGrid's index: a transaction, a contract's call within one, or a token's transfer."""

    block_timestamp: Milliseconds
    own_id: Id | None = field(default=None, name="txID")
    raw_data: _Contents = field(default_factory=_Contents)
    tx_id: Id | None = None
    transaction_id: Id | None = None
    value: str = ""

    @property
    def lead(self) -> str | None:
        """The transaction, if it may have moved TRX or the token that was asked for."""
        if any(each and each.type == "TransferContract" for each in self.raw_data.contract):
            return self.own_id
        return None if self.value == "0" else self.tx_id or self.transaction_id


class _Paging(Struct):
    fingerprint: str = ""


class Page(Struct):
    success: bool
    data: list[Row]
    meta: _Paging = field(default_factory=_Paging)
