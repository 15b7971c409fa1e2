"""The JSON that Bitcoin Core, Electrum, Ledger Live, Specter and Coldcard export."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from embit.bip32 import HARDENED_INDEX

from gateway.networks.bitcoin.accounts import (
    Account,
    multisig_account,
    read_descriptors,
    single_account,
)
from gateway.networks.bitcoin.addresses import derive
from gateway.networks.bitcoin.chains import CHAINS, Chain
from gateway.networks.bitcoin.keys import (
    COSIGNER,
    DAMAGED_EXPORT,
    MULTISIG_TYPES,
    Key,
    read_key,
    refusal,
    stated_type,
)

_LEDGER_MODES = {"": "pkh", "segwit": "sh-wpkh", "native_segwit": "wpkh", "taproot": "tr"}


def _parse_json(content: str) -> Any:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a name is repeated")
        return dict(pairs)

    with suppress(ValueError, RecursionError):
        return json.loads(content, object_pairs_hook=fields)
    raise refusal("is not valid JSON; copy the whole export, unchanged")


def _field(section: Any, name: str, default: str | None = None) -> str:
    value = section.get(name) if isinstance(section, dict) else None
    value = default if value is None else value
    if not isinstance(value, str):
        raise refusal(DAMAGED_EXPORT)
    return value


def read_export(content: str, chain: Chain) -> list[Account]:
    export = _parse_json(content)
    if isinstance(export, list):
        return _core(export, chain)
    if isinstance(export.get("descriptors"), list):
        return _core(export["descriptors"], chain)
    if "descriptor" in export:
        # Specter once left the steps after each key out.
        return read_descriptors(_field(export, "descriptor"), chain, implied_steps="/0/*")
    if "wallet_type" in export:
        return [_electrum(export, chain)]
    if "freshAddressPath" in export:
        return [_ledger(export, chain)]
    if names := [name for name in ("bip44", "bip49", "bip84", "bip86") if name in export]:
        return [_coldcard(export[name], _field(export, "xfp"), chain) for name in names]
    if "p2wsh" in export:
        raise refusal(COSIGNER)
    raise refusal("is not a known wallet export; give the account's xpub or descriptor")


def _core(entries: list[Any], chain: Chain) -> list[Account]:
    descriptors = [(_field(entry, "desc"), entry) for entry in entries]
    # A wallet hands out no addresses from its inactive descriptors.
    active = [(text, entry) for text, entry in descriptors if entry.get("active", True)]
    if not active:
        raise refusal("the export has no active descriptor")
    return [
        account
        for text, entry in active
        if not entry.get("internal")
        for account in read_descriptors(text, chain)
    ]


def _electrum(export: dict[str, Any], chain: Chain) -> Account:
    wallet_type = _field(export, "wallet_type")
    if wallet_type == "standard":
        key = _electrum_key(export.get("keystore"), chain)
        # Electrum goes by the prefix alone, and to it an xpub means legacy addresses.
        script_type = key.prefix.script_type or "pkh"
        if stated_type(key) not in (None, script_type):
            raise refusal(DAMAGED_EXPORT)
        return single_account(script_type, key)
    match = re.fullmatch("([0-9]{1,2})of([1-9][0-9]?)", wallet_type)
    if not match:
        raise refusal("only standard and multisig Electrum wallets are supported")
    keys = [
        _electrum_key(export.get(f"x{number}/", export.get(f"x{number}")), chain)
        for number in range(1, int(match[2]) + 1)
    ]
    script_types = {key.prefix.script_type or "sh" for key in keys}
    if len(script_types) > 1 or not script_types.issubset(MULTISIG_TYPES):
        raise refusal(DAMAGED_EXPORT)
    return multisig_account(script_types.pop(), "sortedmulti", match[1], keys)


def _electrum_key(keystore: Any, chain: Chain) -> Key:
    path = _field(keystore, "derivation", "")
    fingerprint = _field(keystore, "root_fingerprint", "")
    # Coldcard writes the fingerprint as a little-endian number.
    number = keystore.get("ckcc_xfp") if isinstance(keystore, dict) else None
    if not fingerprint and isinstance(number, int) and 0 <= number < 2**32:
        fingerprint = number.to_bytes(4, "little").hex()
    return read_key(_field(keystore, "xpub"), chain, (path and fingerprint) or None, path)


def _ledger(export: dict[str, Any], chain: Chain) -> Account:
    key = read_key(_field(export, "xpub"), chain, path=_field(export, "freshAddressPath"))
    key = replace(key, path=key.path[:-2])
    script_type = stated_type(key)
    if script_type is None or not _is_at_its_path(key):
        raise refusal(DAMAGED_EXPORT)
    # Accounts that recover misplaced coins pair one kind's path with another's addresses.
    parts = _field(export, "id", "").split(":")
    if len(parts) == 5 and _LEDGER_MODES.get(parts[4]) != script_type:
        raise refusal("is not a standard Ledger account; use another account")
    return single_account(script_type, key)


def _coldcard(section: Any, master_fingerprint: str, chain: Chain) -> Account:
    # The section's own "xfp" is the account key's, which a signer would not recognise.
    key = read_key(_field(section, "xpub"), chain, master_fingerprint, _field(section, "deriv"))
    script_type = stated_type(key)
    if script_type is None or not _is_at_its_path(key):
        raise refusal(DAMAGED_EXPORT)
    account = single_account(script_type, key)
    # Test chains share their keys, but each spells the first address in its own way.
    firsts = {derive(account.descriptor, 0, each)[0] for each in CHAINS.values()}
    if _field(section, "first") not in firsts:
        raise refusal(DAMAGED_EXPORT)
    if read_descriptors(_field(section, "desc", account.descriptor), chain) != [account]:
        raise refusal(DAMAGED_EXPORT)
    return account


def _is_at_its_path(key: Key) -> bool:
    last_step = f"{key.node.child_number - HARDENED_INDEX}h"
    return len(key.path) == key.node.depth and key.path[-1] == last_step
