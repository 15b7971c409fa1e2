"""The text files that set a multisig wallet up: Coldcard's, and the record of BIP 129 (BSMS)."""

import re

from gateway.networks.bitcoin.accounts import Account, multisig_account, read_descriptors
from gateway.networks.bitcoin.addresses import derive
from gateway.networks.bitcoin.chains import CHAINS, Chain
from gateway.networks.bitcoin.keys import COSIGNER, DAMAGED_EXPORT, Key, read_key, refusal

_FORMATS = {"p2sh": "sh", "p2wsh": "wsh", "p2sh-p2wsh": "sh-wsh", "p2wsh-p2sh": "sh-wsh"}
_COSIGNERS_LINE = re.compile(r"[0-9a-fA-F]{8}:\w{100,}")
_RESTRICTIONS = ("/0/*,/1/*", "/0/*", "nopathrestrictions")


def read_setup_file(text: str, chain: Chain) -> list[Account] | None:
    """None if the text is neither kind."""
    lines = [line for each in text.splitlines() if (line := "".join(each.split()))]
    lines = [line for line in lines if not line.startswith(("#", "//", "```"))]
    if lines and re.fullmatch(r"BSMS[0-9.]+", lines[0], re.IGNORECASE):
        return _bsms(lines[1:], chain)
    if any(map(_COSIGNERS_LINE.match, lines)):
        return [_coldcard(lines, chain)]
    return None


def _bsms(lines: list[str], chain: Chain) -> list[Account]:
    # In the first round each signer sends a record of its own, which begins with a token.
    if lines and re.fullmatch("[0-9a-fA-F]+", lines[0]):
        raise refusal(COSIGNER)
    if len(lines) < 3:
        raise refusal(DAMAGED_EXPORT)
    *descriptor, restrictions, first = lines
    if restrictions.lower() not in _RESTRICTIONS:
        raise refusal("its paths must be /0/*,/1/*, where wallets look for payments")
    accounts = read_descriptors("".join(descriptor), chain, implied_steps="/0/*")
    for account in accounts:
        # Test chains share their keys, but each spells the first address in its own way.
        firsts = {derive(account.descriptor, 0, each)[0] for each in CHAINS.values()}
        if firsts.isdisjoint((first, first.lower())):
            raise refusal(DAMAGED_EXPORT)
    return accounts


def _coldcard(lines: list[str], chain: Chain) -> Account:
    fields: dict[str, str] = {}
    keys: list[Key] = []
    for line in lines:
        label, _, value = line.partition("#")[0].partition(":")
        if re.fullmatch("[0-9a-fA-F]{8}", label):
            # A derivation holds for the keys below it, until the next.
            path = fields.get("derivation", "")
            keys.append(read_key(value, chain, label if path else None, path))
        elif label.lower() in ("policy", "format") and label.lower() in fields:
            raise refusal("holds several wallets; give only one")
        else:
            fields[label.lower()] = value.lower()
    policy = re.fullmatch("([0-9]{1,2})(?:of|/)([0-9]{1,2})", fields.get("policy", ""))
    if not policy or int(policy[2]) != len(keys):
        raise refusal('needs a line such as "Policy: 2 of 3", and as many keys as that says')
    # Coldcard leaves the line out for the legacy addresses of BIP 45.
    is_legacy = all(key.path[:1] == ("45h",) for key in keys)
    script_type = _FORMATS.get(fields.get("format", "p2sh" if is_legacy else ""))
    if script_type is None:
        raise refusal('needs a line "Format:" with P2WSH, P2SH-P2WSH or P2SH')
    return multisig_account(script_type, "sortedmulti", policy[1], keys)
