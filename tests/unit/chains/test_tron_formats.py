"""Tron's addresses and settings, and both our reader and the stand-in against recorded replies."""

import gzip
import json
from decimal import Decimal

import msgspec
import pytest

from gateway.core.errors import Invalid
from gateway.demo.tron_node import PAYER, TronNode, coin_transfer, token_transfer
from gateway.networks.catalog import Catalog
from gateway.networks.tron.addresses import hex_of, spell
from tests.support.nodes.tron import out_of_energy, sent_by_contract, trc10_transfer
from tests.support.shared_data import shared_file
from watchers.tron.movements import movements_of
from watchers.tron.replies import Page, Receipt, Row, Transaction

TRON = Catalog({"tron": {"trongrid_key": "a-key"}})["tron"]
USDT = "41a614f803b6fd780986a42c78ec9c7f77e6ded13c"
# A recorded transaction has both spellings.
ADDRESS, IN_HEX = "TEZQQ5BXq3nFKUFJknoV15CW24twzH81La", "41325828ce56c69e0e6be7c3da62ba0c60992b547e"
KEY = "4c0883a69102937d6231471b5dbb6204fe5129617082792ae468d01a3f362318"


def test_both_spellings_of_an_address_agree():
    assert (hex_of(ADDRESS), spell(IN_HEX), hex_of(TRON.usdt.contract)) == (IN_HEX, ADDRESS, USDT)
    for text in (f" {ADDRESS}\u200b\n", f"tron:{ADDRESS}?amount=1"):
        assert TRON.read_wallet(text) == TRON.read_payee(text).match_key == ADDRESS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ADDRESS[:-1] + "b", "wrong checksum"),
        (ADDRESS[:-1], "wrong checksum"),
        (ADDRESS[:9] + "0" + ADDRESS[10:], "wrong checksum"),
        ("T" + 33 * "z", "wrong checksum"),
        (ADDRESS.lower(), "lost its capital letters"),
        (IN_HEX, "has no checksum"),
        ("0x" + IN_HEX[2:], "another network's"),
        ("1BvBMSEYstWetqTFn5Au4m4GFg7xJaNVN2", "another network's"),
        ("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA", "another network's"),
        ("TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t", "contract of USDT"),
        ("TXYZopYRdj2D9XRtbG411XZZ3kM5VkAeBf", "contract of USDT"),
        ("T9yD14Nj9j7xAB4dbGeiX9h8unkKHxuWwb", "nobody can spend"),
        (KEY, "private key"),
        (f"0x{KEY.upper()}", "private key"),
        (11 * "abandon " + "about", "recovery phrase"),
        ("", "begins with T"),
    ],
)
def test_what_is_no_wallet_is_refused_and_not_repeated(text, cause):
    for read in (TRON.read_wallet, TRON.read_payee):
        with pytest.raises(Invalid, match=cause) as refusal:
            read(text)
        assert not text or text[2:12] not in str(refusal.value)


def test_no_code_or_link_gives_a_tokens_amount_that_a_wallet_would_take_for_trx():
    amount = Decimal("25.0137")
    assert TRON.payment_uri(ADDRESS, TRON.coin, amount) == f"tron:{ADDRESS}?amount=25.0137"
    assert TRON.payment_uri(ADDRESS, TRON.usdt, amount) == f"tron:{ADDRESS}"
    assert {TRON.qr_text(ADDRESS, each, amount) for each in TRON.assets.values()} == {ADDRESS}


GRID, OWN = "https://api.trongrid.io", "http://node.example:8090"


@pytest.mark.parametrize(
    ("section", "own", "grid"),
    [
        ({"trongrid_key": "k"}, [], [GRID]),
        ({"rpc_url": "public"}, [], [GRID]),
        ({"rpc_url": [GRID, OWN]}, [OWN], [GRID]),
        ({"rpc_url": OWN, "trongrid_key": "k"}, [OWN], []),
    ],
)
def test_trongrid_is_known_wherever_it_is_named(section, own, grid):
    network = Catalog({"tron": section})["tron"]
    assert (network.rpc_urls, network.trongrid_urls) == (own, grid)


@pytest.mark.parametrize(
    ("answers", "section"),
    [
        (["a-key"], {"trongrid_url": "public", "trongrid_key": "a-key"}),
        (["Public"], {"rpc_url": "Public"}),
        ([OWN], {"rpc_url": OWN}),
        (["", OWN], {"rpc_url": OWN}),
        (["", ""], {}),
    ],
)
def test_the_set_up_takes_a_key_or_a_node_and_shows_neither(answers, section):
    assert TRON.ask_for_nodes(lambda _: answers.pop(0), None) == section


def recorded(name):
    content = shared_file(f"tron/{name}").read_bytes()
    return json.loads(gzip.decompress(content) if name.endswith(".gz") else content)


def read(shape, reply):
    return msgspec.json.decode(json.dumps(reply), type=shape)


def moved(receipt, signed=None):
    found = movements_of(read(Receipt, receipt), signed and read(Transaction, signed), USDT)
    return [(each.asset, each.recipient[:8], each.units) for each in found]


def test_recorded_transactions_are_judged_by_receipt_and_log():
    paid, failed, plain = recorded("infos_usdt_ok_out_of_energy_trx.json")
    call = recorded("transaction_token_transfer.json")
    assert int(paid["contractResult"][0], 16) == 0
    assert moved(paid, call) == [("USDT", "41cdae4e", 3_500_000)]
    assert moved(failed, call) == moved(failed | {"log": paid["log"]}) == []
    assert moved(plain, recorded("tx_trc10_transfer.json")) == []
    coin = [recorded(f"transaction_coin_transfer{part}.json") for part in ("_receipt", "")]
    assert moved(*coin) == [("TRX", "413d9324", 25_000_000)]
    # Other tokens' transfers are in its log as well.
    assert moved(recorded("info_swap_internal.json")) == [
        ("USDT", "41f742f4", 2_916_449),
        ("USDT", "41b7dee7", 2_916_449),
        ("TRX", "4170b0f2", 87_500),
        ("TRX", "4118ff18", 9_912_500),
        ("TRX", "41a0a9d5", 9_912_500),
    ]
    # Its contracts also send a TRC-10 token, call themselves, and take back staked TRX.
    assert moved(recorded("block_67325788_infos.json")[1]) == [
        ("TRX", "41e86676", 1000),
        ("TRX", "41c64e69", 100_000),
        ("TRX", "4189ae01", 1_424_255_258),
    ]


def test_of_a_recorded_history_only_transfers_of_trx_are_leads():
    history = recorded("account_history_2020.json")
    kinds = {row["txID"]: row["raw_data"]["contract"][0]["type"] for row in history["data"]}
    page = read(Page, history)
    leads = [row.lead for row in page.data if row.lead]
    assert leads == [tx_id for tx_id, kind in kinds.items() if kind == "TransferContract"] != []
    assert page.meta.fingerprint == history["meta"]["fingerprint"]
    names = ("native_transfer", "trc10_transfer", "failed_transaction", "swap_transaction")
    rows = [read(Row, recorded(f"tx_{name}.json")) for name in names]
    assert [bool(row.lead) for row in rows] == [True, False, False, False]


def shape_of(value, path=""):
    """Each field with its type, and for hexadecimal text of a fixed length, that length."""
    if isinstance(value, dict):
        return {each for key in value for each in shape_of(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {each for item in value for each in shape_of(item, f"{path}[]")}
    has_length = path.lower().endswith(("address", "id", "topics[]", "log[].data", ".hash"))
    return {(path, len(value) if has_length else type(value))}


def test_the_stand_in_answers_in_the_shapes_of_the_recorded_replies():
    node, to = TronNode(), "41" + "77" * 20
    coin, token = coin_transfer(PAYER, to, 5), token_transfer(PAYER, to, 5)
    failing, trc10, inner = out_of_energy(to, 5), trc10_transfer(to, 5), sent_by_contract(to, 5)
    node.mine(coin, token, failing, trc10, inner)

    def ask(target, entry=None):
        return json.loads(
            node.answer(target, entry and json.dumps({"value": entry["info"]["id"]}))[1]
        )

    info, signed = "/wallet/gettransactioninfobyid", "/wallet/gettransactionbyid"
    paid, failed, plain = recorded("infos_usdt_ok_out_of_energy_trx.json")
    page = ask(f"/v1/accounts/{spell(PAYER)}/transactions?limit=4")
    history, swap = recorded("account_history_2020.json"), recorded("info_swap_internal.json")
    calls = [each for each in swap["internal_transactions"] if each["callValueInfo"] != [{}]]
    pairs = [
        (ask(info, token), paid),
        (ask(info, failing), failed),
        (ask(info, coin), plain),
        (ask("/wallet/gettransactioninfobyblocknum?num=1")[:3], [paid, failed, plain]),
        (ask(info, inner)["internal_transactions"], calls),
        (ask(signed, coin), recorded("transaction_coin_transfer.json")),
        (ask(signed, token), recorded("transaction_token_transfer.json")),
        (page["data"][0], recorded("tx_native_transfer.json")),
        (page["data"][1], recorded("tx_trc20_transfer.json")),
        (page["data"][3], recorded("tx_trc10_transfer.json")),
        (page | {"data": []}, history | {"data": []}),
    ]
    for ours, theirs in pairs:
        assert shape_of(ours) == shape_of(theirs)
    assert ask(info, token)["contractResult"] == paid["contractResult"]
    assert ask(info, token)["log"][0]["topics"][0] == paid["log"][0]["topics"][0]
