"""The key that opens the keys and settings in a backup. The server keeps only its public half.

It is an age identity, so the `age` program opens them too.
"""

import re
from pathlib import Path

import pyrage
from pyrage.x25519 import Identity, Recipient

from gateway.core.errors import Invalid, SetupError
from gateway.infra.host.private_files import new_private_file
from gateway.infra.host.settings import Settings

PREFIX = "AGE-SECRET-KEY-1"
LENGTH = 58
SUBJECT = "recovery key"
NONE_IS_SET_UP = "No recovery key is set up"
REMEDY = "Run: tillwatch recovery-key"

# Its alphabet lacks these four, as handwriting confuses them.
_LOOKALIKES = str.maketrans("OI1B", "0LL8")


def new_recovery_key() -> str:
    return str(Identity.generate())


def public_half(key: str) -> str:
    return str(Identity.from_str(key).to_public())


def public_key_file(settings: Settings) -> Path:
    return settings.data_path / "recovery.pub"


def is_set_up(settings: Settings) -> bool:
    return bool(settings.recovery_public_key) or public_key_file(settings).exists()


def read_public_key(settings: Settings) -> str:
    if not is_set_up(settings):
        raise SetupError(f"{NONE_IS_SET_UP}. {REMEDY}")
    file = public_key_file(settings)
    text = settings.recovery_public_key or file.read_text("utf-8-sig", errors="replace")
    try:
        return str(Recipient.from_str(text.strip().lower()))
    except pyrage.RecipientError:
        where = "recovery_public_key" if settings.recovery_public_key else file
        raise SetupError(
            f"{where} is not a public key that begins with age1. {REMEDY} --replace"
        ) from None


def keep_public_half(settings: Settings, key: str) -> None:
    settings.data_path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with new_private_file(public_key_file(settings), replace=True) as file:
        file.write(f"{public_half(key)}\n".encode())


def characters_of(written: str) -> str:
    """What follows the prefix, without spaces, dashes and the comments of `age-keygen`."""
    text = re.sub(r"(?m)^#.*", "", written.upper())
    # One that was pasted whole may have other words after it, as in what `init` prints.
    if whole := re.findall(rf"{PREFIX}([A-Z0-9]{{{LENGTH}}})\b", text):
        return str(whole[-1])
    return re.sub(r"^.*AGESECRETKEY[1IL]", "", re.sub("[^A-Z0-9]", "", text))


def read_recovery_key(written: str) -> str:
    characters = characters_of(written)
    if characters.startswith("AGE1"):
        raise Invalid(SUBJECT, f"that is its public half. The key begins with {PREFIX}")
    if len(characters) != LENGTH:
        raise Invalid(SUBJECT, f"has {len(characters)} characters after {PREFIX}, not {LENGTH}")
    try:
        return str(Identity.from_str(PREFIX + characters.translate(_LOOKALIKES)))
    except pyrage.IdentityError:
        raise Invalid(SUBJECT, "has a wrong character. Compare it with your copy") from None


def seal(content: bytes, public_key: str) -> bytes:
    sealed: bytes = pyrage.encrypt(content, [Recipient.from_str(public_key)])
    return sealed


def unseal(sealed: bytes, key: str) -> bytes:
    try:
        content: bytes = pyrage.decrypt(sealed, [Identity.from_str(key)])
    except pyrage.DecryptError:
        raise Invalid(SUBJECT, "is not the one that this backup was made for") from None
    return content
