import json
import re
import textwrap

import pytest
from embit import base58, bip39
from embit.bip32 import HDKey
from embit.descriptor import Descriptor
from embit.descriptor.checksum import add_checksum
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.cli.setup.wallet import text_or_file
from gateway.core.errors import Invalid
from gateway.networks.bitcoin.addresses import address_of, derive
from gateway.networks.bitcoin.chains import CHAINS
from gateway.networks.bitcoin.wallet_text import MAX_CHARACTERS, SCRIPT_TYPES, read_wallet_text
from tests.support.shared_data import shared_file

BITCOIN, TESTNET, LITECOIN = CHAINS["bitcoin"], CHAINS["bitcoin-testnet4"], CHAINS["litecoin"]
# The phrase behind the vectors of BIP49, BIP84 and BIP86.
PHRASE = "abandon " * 11 + "about"
ROOT = HDKey.from_seed(bip39.mnemonic_to_seed(PHRASE))
VERSIONS = {
    "xpub": "0488b21e",
    "zpub": "04b24746",
    "Zpub": "02aa7ed3",
    "tpub": "043587cf",
    "vpub": "045f1cf6",
    "Ltub": "019da462",
    "Mtub": "01b26ef6",
    "ttub": "0436f6e1",
}


def key(path, prefix="xpub"):
    body = ROOT.derive(f"m/{path}").to_public().serialize()[4:]
    return base58.encode_check(bytes.fromhex(VERSIONS[prefix]) + body)


def with_origin(path):
    return f"[73c5da0a/{path}]{key(path)}"


def multisig(template, steps="/0/*"):
    return template % ",".join(key(f"48h/0h/{n}h/2h") + steps for n in range(3))


def coldcard(**changes):
    def section(path, first):
        return {"deriv": f"m/{path}", "xfp": "11111111", "xpub": key(path), "first": first}

    return json.dumps(
        {
            "chain": "BTC",
            "xfp": "73C5DA0A",
            "xpub": ROOT.to_public().to_base58(),
            "bip44": section("44h/0h/0h", "1LqBGSKuX5yYUonjxT5qGfpUsXKYYWeabA"),
            "bip84": section("84h/0h/0h", FIRST) | {"desc": MULTIPATH} | changes,
            "bip48_2": {"deriv": "m/48h/0h/0h/2h", "xpub": key("48h/0h/0h/2h")},
        },
        indent=2,
    )


def ledger(path="84'/0'/0'/0/7", mode="native_segwit"):
    fields = {"xpub": XPUB, "index": 0, "freshAddressPath": path, "blockHeight": 900000}
    return json.dumps(fields | {"id": f"js:2:bitcoin:{XPUB}:{mode}"}, indent=2)


def electrum(**keystore):
    keystore = {"xpub": ZPUB, "derivation": "m/84'/0'/0'", "xprv": None} | keystore
    return json.dumps({"wallet_type": "standard", "keystore": keystore}, indent=2)


XPUB, ZPUB = key("84h/0h/0h"), key("84h/0h/0h", "zpub")
TPUB, VPUB = key("84h/1h/0h", "tpub"), key("84h/1h/0h", "vpub")
FIRST = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu"
RECEIVE, CHANGE, MULTIPATH = (
    add_checksum(f"wpkh({with_origin('84h/0h/0h')}/{branch}/*)") for branch in (0, 1, "<0;1>")
)
SPARROW = (
    f"# Receive and change descriptor:\n{MULTIPATH}\n\n\n"
    f"# Receive descriptor:\n{RECEIVE}\n\n# Change descriptor:\n{CHANGE}\n"
)
CORE_ENTRIES = [
    {"desc": add_checksum(f"tr({with_origin('86h/0h/0h')}/0/*)"), "active": True},
    {"desc": f"wpkh({key('84h/0h/1h')}/0/*)", "active": False},
    {"desc": CHANGE, "active": True, "internal": True, "range": [0, 999], "next": 0},
    {"desc": RECEIVE, "active": True, "internal": False, "range": [0, 999], "next": 0},
]
CORE = json.dumps({"wallet_name": "shop # 1", "descriptors": CORE_ENTRIES}, indent=2)
WIF = ROOT.key.wif()
UNTIDY = {
    "clean": lambda text: text,
    "spaces": lambda text: f" \t{text[:30]} {text[30:]}\u00a0\n\n",
    "wrapped": lambda text: "\n".join(textwrap.wrap(text, 37)),
    "quoted": lambda text: f'"{text}"',
    "curly quotes": lambda text: f"\u2018{text}\u2019",
    "comments": lambda text: f"# The shop (2 tills)\n{text}  # checked\n// end",
    "windows": lambda text: f"\ufeff# Shop\r\n{text}\r\n",
    "labelled": lambda text: f"Master public key: {text}",
}


def refusal(text, chain=BITCOIN, script_type=None):
    with pytest.raises(Invalid) as caught:
        read_wallet_text(text, chain, script_type)
    error = caught.value
    assert error.__context__ is None and error.__cause__ is None
    assert not any(word[:12] in error.detail for word in re.findall(r"\w{16,}", text))
    return error.detail


@pytest.fixture(scope="module")
def vectors():
    return json.loads(shared_file("address-vectors.json").read_text())


@pytest.mark.parametrize("untidy", UNTIDY.values(), ids=UNTIDY)
def test_the_same_key_as_tpub_vpub_and_descriptor(untidy):
    expected = add_checksum(f"wpkh({TPUB}/0/*)")
    assert read_wallet_text(untidy(TPUB), TESTNET, "wpkh") == expected
    for text in (VPUB, expected, f"wpkh({TPUB}/<0;1>/*)", f"wpkh({VPUB}/0/*)"):
        assert read_wallet_text(untidy(text), TESTNET) == expected
    assert derive(expected, 0, TESTNET)[0] == "tb1q6rz28mcfaxtmd6v789l9rrlrusdprr9pqcpvkl"


def test_a_checksum_is_checked_wherever_the_line_breaks():
    wrong = RECEIVE[:-1] + ("q" if RECEIVE[-1] != "q" else "p")
    for cut in range(len(RECEIVE)):
        assert read_wallet_text(f"{RECEIVE[:cut]}\r\n{RECEIVE[cut:]}", BITCOIN) == RECEIVE
        assert "wrong checksum" in refusal(f"{wrong[:cut]}\r\n{wrong[cut:]}")


EXPORTS = {
    "sparrow": SPARROW,
    "apostrophes": add_checksum(f"wpkh([73C5DA0A/84'/0'/0']{XPUB}/0/*)"),
    "key with origin": with_origin("84h/0h/0h"),
    "coldcard": coldcard(),
    "coldcard for core": f"# Import\nProse.\n\nimportdescriptors '{json.dumps(CORE_ENTRIES)}'\n",
    "coldcard for electrum": electrum(ckcc_xfp=0x0ADAC573),
    "electrum": electrum(root_fingerprint="73c5da0a"),
    "core": CORE,
}


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_exports_give_the_receive_descriptor_with_its_origin(text):
    assert read_wallet_text(text, BITCOIN, "wpkh") == RECEIVE
    assert derive(RECEIVE, 0, BITCOIN)[0] == FIRST


def test_ledgers_path_gives_the_script_type():
    assert read_wallet_text(ledger(), BITCOIN) == add_checksum(f"wpkh({XPUB}/0/*)")


def test_electrums_own_seeds_have_shallow_keys():
    master = ROOT.to_public().to_base58()
    assert read_wallet_text(master, BITCOIN, "pkh") == add_checksum(f"pkh({master}/0/*)")
    assert read_wallet_text(key("0h", "zpub"), BITCOIN) == add_checksum(f"wpkh({key('0h')}/0/*)")


def test_an_electrum_multisig_wallet_sorts_its_keys():
    stores = {f"x{n + 1}/": {"xpub": key(f"48h/0h/{n}h/2h", "Zpub")} for n in range(3)}
    text = json.dumps({"wallet_type": "2of3"} | stores)
    assert read_wallet_text(text, BITCOIN) == add_checksum(multisig("wsh(sortedmulti(2,%s))"))


@pytest.mark.parametrize("function", ["multi", "sortedmulti"])
@pytest.mark.parametrize("wrapper", ["sh(%s)", "wsh(%s)", "sh(wsh(%s))"])
def test_multisig(wrapper, function):
    template = wrapper % f"{function}(2,%s)"
    descriptor = read_wallet_text(multisig(template, "/<0;1>/*"), BITCOIN)
    assert descriptor == add_checksum(multisig(template))
    for index in (0, 5, 2**31 - 1):
        uncached = Descriptor.from_string(descriptor).derive(index)
        assert derive(descriptor, index, BITCOIN)[0] == uncached.address()


def test_litecoins_prefixes():
    def first(path, prefix, script_type=None):
        return derive(read_wallet_text(key(path, prefix), LITECOIN, script_type), 0, LITECOIN)[0]

    assert first("44h/2h/0h", "Ltub", "pkh") == "LUWPbpM43E2p7ZSh8cyTBEkvpHmr3cB8Ez"
    assert first("49h/2h/0h", "Mtub") == "M7wtsL7wSHDBJVMWWhtQfTMSYYkyooAAXM"
    assert first("84h/2h/0h", "zpub") == "ltc1qjmxnz78nmc8nq77wuxh25n2es7rzm5c2rkk4wh"
    assert first("84h/2h/0h", "Ltub", "wpkh") == first("84h/2h/0h", "zpub")


COSIGNERS = ",".join(with_origin(f"48h/0h/{n}h/2h") + "/0/*" for n in range(3))
SORTED = add_checksum(f"wsh(sortedmulti(2,{COSIGNERS}))")
COLDCARD_SETUP = "# Setup\nName: Shop #1\nPolicy: 2 of 3\nFormat: P2WSH\n" + "".join(
    f"\nDerivation: m/48'/0'/{n}'/2'\n73C5DA0A: {key(f'48h/0h/{n}h/2h')}\n" for n in range(3)
)
TEMPLATE = SORTED.partition("#")[0].replace("/0/*", "/**")
BSMS = f"BSMS 1.0\n{TEMPLATE}\n/0/*,/1/*\n{derive(SORTED, 0, BITCOIN)[0]}\n"
MULTISIG_FILES = {
    "coldcard": COLDCARD_SETUP,
    "bsms": BSMS,
    "specter": json.dumps({"label": "Shop", "descriptor": SORTED}),
    "old specter": json.dumps({"blockheight": 1, "descriptor": TEMPLATE.replace("/**", "")}),
    "labelled": f"Receive: {SORTED}\nChange: {TEMPLATE.replace('/**', '/1/*')}",
}


@pytest.mark.parametrize("text", MULTISIG_FILES.values(), ids=MULTISIG_FILES)
def test_multisig_files_give_one_descriptor(text):
    for each in (text, "\ufeff" + text.replace("\n", " \r\n\r\n")):
        assert read_wallet_text(each, BITCOIN) == SORTED


# Bitcoin's spelling of what Litecoin Core's deriveaddresses gives for each, at index 0 and 7.
REAL_EXPORTS = {
    "cc-multisig-export-1.txt": [
        "bc1qafdvz3k4sjwn5lmq44yk5tzag4tyfq72mcqq5nzrsqepmsynrt9st3z2k9",
        "bc1qm273k82t88qsw407vqhpzz84j6d6u0stsj34mcnlfkp6xu288lxqwk9dhe",
    ],
    "descriptor-labelled.txt": [
        "bc1qg6stutzna28k472gr2hfnvvz63503qv8x2hsv9",
        "bc1qm9ewngpy920fg7pvjd8kych2rkdv5j895290q6",
    ],
    "multisig-2.bsms": [
        "bc1qrgc6p3kylfztu06ysl752gwwuekhvtfh9vr7zg43jvu60mutamcsv948ej",
        "bc1qle0psa2lvg8rla9wmtgpxz8ppnyzekkf89k4j7mrmmx69dztmayqq8cq8f",
    ],
    "specter-multisig-wallet.json": [
        "bc1qp2z49y5m7dfca5944adfs9fydwawjeunnu8250h5t5jy4pyfma0qquw47e",
        "bc1qfdxrhspae9rx6qdvftxzz52t3tjcchwsgt4yd9a4mvqcccut4n0qfyku38",
    ],
}


@pytest.mark.parametrize("name", REAL_EXPORTS)
def test_real_exports_give_their_wallets_addresses(name):
    text = text_or_file(str(shared_file(f"wallet-exports/{name}")))
    descriptor = read_wallet_text(text, BITCOIN)
    assert [derive(descriptor, index, BITCOIN)[0] for index in (0, 7)] == REAL_EXPORTS[name]


def test_a_real_encrypted_wallet_is_named_as_such():
    assert "encrypted" in refusal(shared_file("wallet-exports/electrum-encrypted").read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_files_name_stands_for_its_text(tmp_path, encoding):
    (path := tmp_path / "my wallet.bsms").write_text(BSMS, encoding)
    assert text_or_file(f'"{path}"') == text_or_file(BSMS) == BSMS


OFF_CURVE = base58.encode_check(base58.decode_check(ZPUB)[:45] + b"\2" + (7).to_bytes(32))
REFUSED = [
    ("choose a script type", XPUB, BITCOIN, None),
    ("choose a script type", key("84h/2h/0h", "Ltub"), LITECOIN, None),
    ("choose one by its script type", coldcard(), BITCOIN, None),
    ("choose one by its script type", CORE, BITCOIN, None),
    ("same kind", f"{RECEIVE}\nwpkh({key('84h/0h/1h')}/0/*)", BITCOIN, None),
    ("script type must be", XPUB, BITCOIN, "segwit"),
    ("contradicts", ZPUB, BITCOIN, "pkh"),
    ("contradicts", RECEIVE, BITCOIN, "tr"),
    ("contradicts", with_origin("84h/0h/0h"), BITCOIN, "pkh"),
    ("contradicts", f"pkh({ZPUB}/0/*)", BITCOIN, None),
    ("contradicts", multisig("wsh(multi(2,%s))"), BITCOIN, "wpkh"),
    ("mainnet key", ZPUB, TESTNET, None),
    ("test network key", VPUB, BITCOIN, None),
    ("Litecoin key", key("49h/2h/0h", "Mtub"), BITCOIN, None),
    ("Litecoin key", key("44h/1h/0h", "ttub"), TESTNET, "pkh"),
    ("another coin", RECEIVE, LITECOIN, None),
    ("another coin", ledger("84'/2'/0'/0/0"), BITCOIN, None),
    ("single address", FIRST, BITCOIN, None),
    ("single address", "1LqBGSKuX5yYUonjxT5qGfpUsXKYYWeabA", BITCOIN, None),
    ("no wildcard", f"wpkh({XPUB}/0/0)", BITCOIN, None),
    ("no wildcard", f"wpkh({XPUB})", BITCOIN, None),
    ("no wildcard", f"wpkh({ROOT.sec().hex()})", BITCOIN, None),
    ("hardened", f"wpkh({XPUB}/0h/*)", BITCOIN, None),
    ("hardened", f"{ZPUB}/0/*'", BITCOIN, None),
    ("only change", CHANGE, BITCOIN, None),
    ("must end in", f"wpkh({XPUB}/<1;0>/*)", BITCOIN, None),
    ("must end in", f"wpkh({XPUB}/*)", BITCOIN, None),
    ("mixes", f"wsh(multi(1,{XPUB}/0/*,{key('0h')}/1/*))", BITCOIN, None),
    ("cosigner's key of", key("48h/0h/0h/2h", "Zpub"), BITCOIN, None),
    ("cosigner's key of", with_origin("48h/0h/0h/2h"), BITCOIN, "wpkh"),
    ("not an account's key", key("48h/0h/0h/2h"), BITCOIN, "wpkh"),
    ("not an account's key", ROOT.to_public().to_base58(), BITCOIN, "wpkh"),
    ("threshold", multisig("wsh(multi(4,%s))"), BITCOIN, None),
    ("threshold", multisig("wsh(multi(0,%s))"), BITCOIN, None),
    ("twice", f"wsh(multi(2,{XPUB}/0/*,{XPUB}/0/*))", BITCOIN, None),
    ("not a supported", multisig("multi(2,%s)"), BITCOIN, None),
    ("not a supported", f"tr({XPUB}/0/*,pk({key('0h')}/0/*))", BITCOIN, None),
    ("curve", OFF_CURVE, BITCOIN, None),
    ("mistyped", ZPUB[:-1], BITCOIN, None),
    ("several keys", f"{ZPUB}\n{key('0h', 'zpub')}", BITCOIN, None),
    ("agree with itself", coldcard(first="bc1qother"), BITCOIN, "wpkh"),
    ("agree with itself", ledger("84'/0'/1'/0/0"), BITCOIN, None),
    ("not a standard Ledger", ledger(mode="legacy_on_native_segwit"), BITCOIN, None),
    ("agree with itself", BSMS.replace("sortedmulti(2", "sortedmulti(3"), BITCOIN, None),
    ("paths must be", BSMS.replace("/0/*,/1/*", "/2/*,/3/*"), BITCOIN, None),
    ("cosigner's key of", f"BSMS 1.0\n00\n{with_origin('48h/0h/0h/2h')}\nMine", BITCOIN, None),
    ("as many keys", COLDCARD_SETUP.replace("of 3", "of 4"), BITCOIN, None),
    ("Format:", COLDCARD_SETUP.replace("Format", "Form"), BITCOIN, None),
    ("encrypted with a password", "QklFMQ" + "A" * MAX_CHARACTERS, BITCOIN, None),
    ("valid JSON", ledger()[:-5], BITCOIN, None),
    ("valid JSON", '{"a":' + "[" * 9000, BITCOIN, None),
    ("empty", "# nothing\n", BITCOIN, None),
    ("longer than", ZPUB + " " * MAX_CHARACTERS, BITCOIN, None),
]


@pytest.mark.parametrize(
    ("cause", "text", "chain", "script_type"), REFUSED, ids=[row[0] for row in REFUSED]
)
def test_refusals_name_the_cause(cause, text, chain, script_type):
    assert cause in refusal(text, chain, script_type)


SECRETS = {
    "xprv": ("private key", ROOT.to_base58()),
    "mistyped xprv": ("private key", ROOT.to_base58()[:-3]),
    "Ltpv": ("private key", base58.encode_check(b"\x01\x9d\x9c\xfe" + ROOT.serialize()[4:])),
    "wif": ("private key", WIF),
    "wrapped wif": ("private key", f"key {WIF[:20]}\n{WIF[20:]}"),
    "litecoin wif": ("private key", base58.encode_check(b"\xb0" + ROOT.secret)),
    "hex": ("private key", ROOT.secret.hex()),
    "phrase": ("seed phrase", PHRASE),
    "numbered": ("seed phrase", " ".join(f"{n}. {w}" for n, w in enumerate(PHRASE.split()))),
    "misspelt": ("seed phrase", PHRASE.upper().replace("ABOUT", "ABUOT")),
}


@pytest.mark.parametrize(("cause", "secret"), SECRETS.values(), ids=SECRETS)
def test_secrets_are_refused_wherever_they_are(cause, secret):
    for text in (secret, f"wpkh({secret}/0/*)", f"# {secret}\n{ZPUB}", electrum(label=secret)):
        detail = refusal(text)
        assert cause in detail
        assert "abandon" not in detail.lower()


def test_an_encrypted_electrum_key_is_refused():
    assert "private key" in refusal(electrum(xprv="c2VjcmV0"))


SAMPLES = [*EXPORTS.values(), ZPUB, ledger(), multisig("sh(wsh(sortedmulti(2,%s)))")]
SCRAPS = st.text(max_size=3) | st.sampled_from([*"()[]{}<>/*#,;'\"h01\n\ud800", "null", "9" * 30])


@settings(max_examples=500)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 12), SCRAPS), max_size=3),
    st.sampled_from([None, *SCRIPT_TYPES]),
)
def test_mangled_text_gives_a_refusal_or_a_usable_descriptor(text, edits, script_type):
    for place, length, scrap in edits:
        place %= len(text)
        text = text[:place] + scrap + text[place + length :]
    try:
        descriptor = read_wallet_text(text, BITCOIN, script_type)
    except Invalid as error:
        assert error.__context__ is None
    else:
        assert read_wallet_text(descriptor, BITCOIN) == descriptor
        assert derive(descriptor, 0, BITCOIN)[0].startswith(("1", "3", "bc1"))


def test_derive_refuses_a_damaged_descriptor_and_a_hardened_index():
    with pytest.raises(ValueError, match="checksum"):
        derive(RECEIVE.replace("/0/*", "/2/*"), 0, BITCOIN)
    with pytest.raises(ValueError, match="index"):
        derive(RECEIVE, 2**31, BITCOIN)


def test_published_derivations(vectors):
    kinds = {"p2pkh": "pkh", "p2sh-p2wpkh": "sh-wpkh", "p2wpkh": "wpkh", "p2tr": "tr"}
    for vector in vectors["derivation"]:
        chain = BITCOIN if vector["network"] == "mainnet" else TESTNET
        descriptor = read_wallet_text(vector["account_key"], chain, kinds[vector["script_type"]])
        branch, index = vector["path"].split("/")
        descriptor = add_checksum(descriptor.replace("/0/*", f"/{branch}/*"))
        assert derive(descriptor, int(index), chain)[0] == vector["address"]


def test_published_public_children(vectors):
    for vector in vectors["bip32_public_child"]:
        child = HDKey.from_base58(vector["parent"]).child(vector["index"])
        assert child.to_base58() == vector["child"]


def test_published_invalid_keys(vectors):
    for vector in vectors["bip32_invalid_xpub"]:
        assert re.search("key is invalid|private key", refusal(vector["key"], BITCOIN, "pkh"))


def test_published_segwit_addresses(vectors):
    for vector in vectors["segwit_valid"]:
        address, script = vector["address"].lower(), vector["script_pubkey"]
        chain = BITCOIN if address.startswith("bc") else TESTNET
        if script[:4] in ("0014", "0020", "5120"):
            assert address_of(script, chain) == address
        else:
            with pytest.raises(ValueError):
                address_of(script, chain)
