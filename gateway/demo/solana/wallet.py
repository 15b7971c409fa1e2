"""The dev chain's first accounts, and the transactions that a payer's wallet would make."""

import hashlib
from collections.abc import Sequence

from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.system_program import transfer
from solders.token import ID as TOKEN_PROGRAM
from solders.token.associated import get_associated_token_address

from gateway.demo.solana.genesis import DECIMALS, MINT
from gateway.networks.solana.addresses import ASSOCIATED_TOKEN_PROGRAM

# Everybody can work these keys out.
PAYER, MERCHANT = (
    Keypair.from_seed(hashlib.sha256(f"tillwatch demo {name}".encode()).digest())
    for name in ("payer", "merchant")
)
USDC = Pubkey.from_string(MINT)

_CREATE_UNLESS_THERE, _TRANSFER_CHECKED = b"\x01", b"\x0c"


def paying(
    sender: Pubkey, recipient: Pubkey, mint: Pubkey | None, units: int, references: Sequence[Pubkey]
) -> list[Instruction]:
    """As Solana Pay has it: the transfer comes last, and the references are its last accounts."""
    extra = [_reads(each) for each in references]
    if mint is None:
        plain = transfer({"from_pubkey": sender, "to_pubkey": recipient, "lamports": units})
        return [Instruction(SYSTEM_PROGRAM, plain.data, [*plain.accounts, *extra])]
    source, target = (
        AccountMeta(get_associated_token_address(each, mint), False, True)
        for each in (sender, recipient)
    )
    signer = AccountMeta(sender, True, True)
    return [
        Instruction(
            Pubkey.from_string(ASSOCIATED_TOKEN_PROGRAM),
            _CREATE_UNLESS_THERE,
            [signer, target, *map(_reads, (recipient, mint, SYSTEM_PROGRAM, TOKEN_PROGRAM))],
        ),
        Instruction(
            TOKEN_PROGRAM,
            _TRANSFER_CHECKED + units.to_bytes(8, "little") + bytes([DECIMALS]),
            [source, _reads(mint), target, signer, *extra],
        ),
    ]


def _reads(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, False, False)
