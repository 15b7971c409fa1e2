"""Blocks from the real chains, held against what other software recorded of them."""

import json
from collections import Counter
from decimal import Decimal

import msgspec
import pytest

from gateway.networks.catalog import Catalog
from gateway.networks.node import NodeError
from tests.support.shared_data import shared_file
from watchers.bitcoin import wire
from watchers.evm import movements
from watchers.evm.replies import FullBlock, Log, Trace, Transaction, quantity

RAW_BLOCKS = [
    "bitcoin/mainnet-702861.raw",
    *(f"litecoin/testnet-{height}.raw" for height in (2215584, 2215586, 2319633, 2321749)),
]
SCRIPT_KINDS = {
    "0014": "p2wpkh",
    "0020": "p2wsh",
    "a914": "p2sh",
    "76a9": "p2pkh",
    "5820": "mweb_hogaddr",
    "5920": "mweb_pegin",
}
ETHEREUM = Catalog({"ethereum": {"rpc_url": "http://node.example"}})["ethereum"]


def read_json(name):
    return json.loads(shared_file(name).read_text(), parse_float=Decimal)


def read_lines(name):
    return [json.loads(line) for line in shared_file(name).read_text().splitlines()]


@pytest.mark.parametrize("name", RAW_BLOCKS)
def test_a_raw_block_gives_the_recorded_outputs_and_totals(name):
    recorded = read_json("raw-block-summaries.json")[name]
    header, transactions = wire.read_block(shared_file(name).read_bytes(), recorded["height"])
    outputs = [output for tx in transactions for output in tx.outputs]
    kinds = Counter(
        "op_return" if script[:2] == "6a" else SCRIPT_KINDS[script[:4]] for script, _ in outputs
    )

    assert (header.hash, transactions[-1].txid) == (recorded["hash"], recorded["last_txid"])
    assert (len(transactions), kinds) == (recorded["transactions"], recorded["outputs"])
    assert sum(satoshis for _, satoshis in outputs) == recorded["total_output_sats"]
    last_maturity = 6 if name.startswith("litecoin") else 0
    assert (transactions[0].maturity, transactions[-1].maturity) == (100, last_maturity)


@pytest.mark.parametrize("cut", [0, 79, 81, 200, 377])
def test_a_block_that_is_cut_short_is_the_nodes_fault(cut):
    with pytest.raises(NodeError):
        wire.read_block(shared_file("litecoin/testnet-2319633.raw").read_bytes()[:cut], 1)


@pytest.mark.parametrize(
    "name",
    [
        *(f"bitcoin/getblock2-mainnet-{height}.json" for height in (766390, 766393)),
        *(f"litecoin/getblock2-mainnet-{height}.json" for height in (2383206, 2383207)),
    ],
)
def test_a_block_reads_as_its_node_decoded_it(name):
    block = read_json(name)
    hashes = [bytes.fromhex(block[key])[::-1] for key in ("previousblockhash", "merkleroot")]
    numbers = [
        n.to_bytes(4, "little") for n in (block["time"], int(block["bits"], 16), block["nonce"])
    ]
    head = b"".join(
        [block["version"].to_bytes(4, "little"), *hashes, *numbers, bytes([len(block["tx"])])]
    )
    raws = [bytes.fromhex(tx["hex"]) for tx in block["tx"]]
    header, transactions = wire.read_block(head + b"".join(raws), block["height"])

    assert header.hash == block["hash"]
    for ours, theirs, raw in zip(transactions, block["tx"], raws, strict=True):
        assert ours == wire.read_unmined(theirs["txid"], raw)
        assert ours.spends == tuple(
            f"{each['txid']}:{each['vout']}" for each in theirs["vin"] if "txid" in each
        )
        assert ours.outputs == [
            (each["scriptPubKey"]["hex"], each["value"] * 10**8) for each in theirs["vout"]
        ]


def test_an_ethereum_block_and_its_logs():
    first, _ = (reply["result"] for reply in read_json("ethereum/rpc/block-18000000.json"))
    block = msgspec.convert(first, FullBlock)
    logs = msgspec.convert(read_json("ethereum/rpc/logs-18000000.json")[1]["result"], list[Log])
    assert (block.header().height, len({tx.spend for tx in block.transactions})) == (18_000_000, 94)
    assert Counter(each.asset for each in movements.logged(logs, ETHEREUM)) == {
        "USDT": 45,
        "USDC": 13,
    }
    assert movements.may_have_logs(block.logs_bloom, ETHEREUM)
    assert not movements.may_have_logs("0x" + 512 * "0", ETHEREUM)


def test_token_transfers_are_those_that_ethereum_etl_found_less_the_nfts():
    expected = read_lines("ethereum/etl-17173049-17173050/expected_token_transfers.json")
    contracts = sorted({each["token_address"] for each in expected})
    tokens = {
        f"T{n}": {"contract": contract, "decimals": 0} for n, contract in enumerate(contracts)
    }
    section = {"rpc_url": "http://node.example", "preset": "sepolia", "tokens": tokens}
    network = Catalog({"all-tokens": section})["all-tokens"]
    logs = [
        Log(
            each["block_hash"],
            each["transaction_hash"],
            each["address"],
            each["topics"],
            each["data"],
        )
        for each in read_lines("ethereum/etl-17173049-17173050/expected_logs.json")
    ]
    found = Counter(
        (each.tx_hash, each.recipient, quantity(each.amount))
        for each in movements.logged(logs, network)
    )
    theirs = Counter(
        (each["transaction_hash"], each["to_address"], each["value"]) for each in expected
    )
    assert (found.total(), (theirs - found).total(), found - theirs) == (282, 9, Counter())


def test_of_a_real_blocks_inner_calls_only_plain_ones_move_coin():
    roots, frames = {}, {}
    for entry in read_json("ethereum/traces-15049646.json")["traces"]:
        tx_hash, path, action = (
            entry["transaction_hash"],
            tuple(entry["trace_address"]),
            entry["action"],
        )
        kind = action.get("callType", "other").upper()
        frame = {"type": kind, "to": action.get("to"), "value": action.get("value"), "calls": []}
        frames[tx_hash, path] = frame
        if path:
            frames[tx_hash, path[:-1]]["calls"].append(frame)
        elif tx_hash:
            roots[tx_hash] = frame
    traces = msgspec.convert([{"result": root} for root in roots.values()], list[Trace])
    assert (
        len(movements.sent_by_contracts([Transaction(each) for each in roots], traces, "ETH")) == 46
    )


@pytest.mark.parametrize("kind", ["create", "error", "subtraces", "suicide"])
def test_old_call_traces_are_read_and_a_callcode_of_100_eth_moves_nothing(kind):
    folder = shared_file(f"ethereum/call-tracer/{kind}")
    (reply,) = folder.glob("*.json")
    traces = msgspec.convert(json.loads(reply.read_text())["result"], list[Trace])
    found = movements.sent_by_contracts(len(traces) * [Transaction("0x")], traces, "ETH")
    assert found == []
