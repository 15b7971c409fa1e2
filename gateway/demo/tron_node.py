"""Stands in for java-tron and TronGrid, as no Tron node is small enough for a demo.

Its replies have the shapes of recorded ones and of Tron's docs. It runs no contracts, checks no
signatures and charges no fees. Paths under /dev are its controls.
"""

import json
import secrets
import sys
import threading
import time
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from gateway.networks.tron.addresses import hex_of, spell
from gateway.networks.tron.chains import CHAINS

Json = dict[str, Any]

CHAIN = CHAINS["tron-dev"]
USDT = hex_of(CHAIN.usdt)
PAYER, PRODUCER = "41" + "a1" * 20, "41" + "b2" * 20
# Of each asset, in every wallet.
OPENING_BALANCE = 10**15
_TRANSFER = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def transaction(kind: str, value: Json, receipt: Json, outcome: str = "SUCCESS") -> Json:
    """With its receipt, which has yet to get a block."""
    raw, now = secrets.token_bytes(32), time.time_ns() // 10**6
    tx_id = sha256(raw).hexdigest()
    parameter = {"value": value, "type_url": f"type.googleapis.com/protocol.{kind}"}
    contents = {
        "contract": [{"parameter": parameter, "type": kind}],
        "ref_block_bytes": raw[:2].hex(),
        "ref_block_hash": raw[:8].hex(),
        "expiration": now + 60_000,
        "timestamp": now,
        **({"fee_limit": 100_000_000} if kind == "TriggerSmartContract" else {}),
    }
    signed = {
        "ret": [{"contractRet": outcome}],
        "signature": [secrets.token_hex(65)],
        "txID": tx_id,
        "raw_data": contents,
        "raw_data_hex": raw.hex(),
    }
    return {"signed": signed, "info": {"id": tx_id, "contractResult": [""], **receipt}}


def coin_transfer(sender: str, to: str, units: int) -> Json:
    value = {"amount": units, "owner_address": sender, "to_address": to}
    return transaction("TransferContract", value, {"receipt": {"net_usage": 265}})


def token_transfer(sender: str, to: str, units: int, token: str = USDT) -> Json:
    words = [sender[2:].zfill(64), to[2:].zfill(64)]
    call = f"a9059cbb{words[1]}{units:064x}"
    value = {"data": call, "owner_address": sender, "contract_address": token}
    used = {"energy_usage": 64285, "energy_usage_total": 64285, "net_fee": 345_000}
    receipt = {
        "fee": 345_000,
        # USDT's `transfer` returns false when it succeeds.
        "contractResult": ["0" * 64],
        "contract_address": token,
        "receipt": {**used, "result": "SUCCESS", "energy_penalty_total": 49635},
        "log": [{"address": token[2:], "topics": [_TRANSFER, *words], "data": f"{units:064x}"}],
    }
    return transaction("TriggerSmartContract", value, receipt)


def _gain(holder: str, sender: str, recipient: str) -> int:
    return (holder == recipient) - (holder == sender)


class TronNode:
    # On Tron it takes 19.
    blocks_to_solidify = 2

    def __init__(self, file: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.blocks: list[Json] = [{"id": CHAIN.first_block_id, "time": 0, "entries": []}]
        self.entries: dict[str, Json] = {}
        self._file = None
        if file:
            for line in file.read_text().splitlines() if file.exists() else ():
                with suppress(ValueError):  # A kill has cut it short.
                    self._place(*json.loads(line))
            self._file = file.open("a", buffering=1)
            self._file.write("\n")

    @property
    def solid_height(self) -> int:
        return max(len(self.blocks) - 1 - self.blocks_to_solidify, 0)

    def now(self) -> int:
        return time.time_ns() // 10**6

    def mine(self, *entries: Json, height: int | None = None) -> None:
        """With a `height`, it replaces that block and all after it."""
        with self.lock:
            height, at = height or len(self.blocks), max(self.now(), self.blocks[-1]["time"] + 1)
            for entry in entries:
                entry["info"] |= {"blockNumber": height, "blockTimeStamp": at}
            block = {"id": f"{height:016x}{secrets.token_hex(24)}", "time": at, "entries": entries}
            self._place(height, block)
            if self._file:
                self._file.write(json.dumps([height, block]) + "\n")

    def _place(self, height: int, block: Json) -> None:
        for gone in self.blocks[height:]:
            for entry in gone["entries"]:
                del self.entries[entry["info"]["id"]]
        self.blocks[height:] = [block]
        self.entries |= {entry["info"]["id"]: entry for entry in block["entries"]}

    def lose(self, tx_id: str) -> bool:
        """Forks from its block, with the other transactions and at least as many blocks."""
        with self.lock:
            height = self.entries[tx_id]["info"]["blockNumber"] if tx_id in self.entries else 0
            if height <= self.solid_height:
                return False
            for number, block in enumerate(self.blocks[height:], height):
                kept = [each for each in block["entries"] if each["info"]["id"] != tx_id]
                self.mine(*kept, height=number)
            return True

    def answer(self, target: str, body: bytes) -> tuple[int, bytes]:
        url = urlsplit(target)
        with self.lock:
            try:
                params = dict(parse_qsl(url.query)) | json.loads(body or "{}")
                reply = self._reply(url.path.strip("/").split("/"), params)
            except (LookupError, TypeError, ValueError) as error:
                reply = {"Error": f"class java.lang.IllegalArgumentException : {error}"}
            return (404 if reply is None else 200), json.dumps(reply).encode()

    def _reply(self, path: list[str], params: Json) -> object:
        top = self.solid_height if path[0] == "walletsolidity" else len(self.blocks) - 1
        entry = self.entries.get(params.get("value", ""))
        found = entry if entry and entry["info"]["blockNumber"] <= top else {}
        match path:
            case ["wallet" | "walletsolidity", "getblock"]:
                return self._block(int(params.get("id_or_num", top)), top, params.get("detail"))
            case ["wallet" | "walletsolidity", "getblockbynum"]:
                return self._block(int(params["num"]), top, True)
            case ["wallet" | "walletsolidity", "gettransactioninfobyblocknum"]:
                blocks = self.blocks[int(params["num"]) : min(int(params["num"]), top) + 1]
                return [entry["info"] for block in blocks for entry in block["entries"]]
            case ["wallet" | "walletsolidity", "gettransactioninfobyid"]:
                return found.get("info", {})
            case ["wallet" | "walletsolidity", "gettransactionbyid"]:
                return found.get("signed", {})
            case ["wallet", "getnodeinfo"]:
                heights = {"block": top, "solidityBlock": self.solid_height}
                return {key: f"Num:{at},ID:{self.blocks[at]['id']}" for key, at in heights.items()}
            case ["wallet", "getaccount"]:
                called = {each["info"].get("contract_address") for each in self.entries.values()}
                is_contract = params["address"] in {USDT, *called}
                account = {"address": params["address"], "balance": self._trx(params["address"])}
                return account | ({"type": "Contract"} if is_contract else {})
            case ["wallet", "triggerconstantcontract"]:
                held = self._tokens(params["contract_address"], params["parameter"])
                return {"result": {"result": True}, "constant_result": [f"{held:064x}"]}
            case ["v1", "accounts", address, "transactions"]:
                return self._page(self._own_rows(hex_of(address)), params)
            case ["v1", "accounts", address, "transactions", "trc20"]:
                return self._page(self._token_rows(address, params.get("contract_address")), params)
            case ["dev", "pay"]:
                make = {"TRX": coin_transfer, "USDT": token_transfer}[params["asset"]]
                sender = hex_of(params["from"]) if params.get("from") else PAYER
                self.mine(paid := make(sender, hex_of(params["to"]), int(params["units"])))
                return {"result": True, "txid": paid["info"]["id"]}
            case ["dev", "mine"]:
                for _ in range(int(params.get("blocks", 1))):
                    self.mine()
                return {"result": True}
            case ["dev", "lose"]:
                return {"result": self.lose(params["value"])}
        return None

    def _block(self, height: int, top: int, has_detail: object) -> Json:
        if not 0 <= height <= top:
            return {}
        block = self.blocks[height]
        fields = {
            "number": height,
            "txTrieRoot": "0" * 64,
            "witness_address": PRODUCER,
            "parentHash": self.blocks[height - 1]["id"] if height else "0" * 64,
            "version": 32,
            "timestamp": block["time"],
        }
        header = {"raw_data": {key: value for key, value in fields.items() if value}}
        signed = [entry["signed"] for entry in block["entries"]] if has_detail else []
        listed = {"transactions": signed} if signed else {}
        return {"blockID": block["id"], "block_header": header, **listed}

    def _trx(self, address: str) -> int:
        held = OPENING_BALANCE
        for entry in self.entries.values():
            (contract,) = entry["signed"]["raw_data"]["contract"]
            if contract["type"] == "TransferContract":
                sent = contract["parameter"]["value"]
                held += sent["amount"] * _gain(address, sent["owner_address"], sent["to_address"])
            for call in entry["info"].get("internal_transactions", ()):
                (sent,) = call["callValueInfo"]
                if not call.get("rejected") and "tokenId" not in sent:
                    ends = call["caller_address"], call["transferTo_address"]
                    held += sent.get("callValue", 0) * _gain(address, *ends)
        return held

    def _tokens(self, contract: str, holder: str) -> int:
        return OPENING_BALANCE + sum(
            int(log["data"], 16) * _gain(holder, *log["topics"][1:])
            for entry in self.entries.values()
            for log in entry["info"].get("log", ())
            if log["address"] == contract[2:]
        )

    def indexed(self) -> list[Json]:
        """What TronGrid's index has got to."""
        return list(self.entries.values())

    def _own_rows(self, address: str) -> list[Json]:
        """A token that an address receives is not among them."""
        rows = []
        for entry in self.indexed():
            signed, info = entry["signed"], entry["info"]
            when = {"block_timestamp": info["blockTimeStamp"]}
            value = signed["raw_data"]["contract"][0]["parameter"]["value"]
            if address in (value["owner_address"], value.get("to_address")):
                costs = ("net_usage", "net_fee", "energy_usage", "energy_fee", "energy_usage_total")
                row = signed | when | {key: info["receipt"].get(key, 0) for key in costs}
                row |= {"ret": [signed["ret"][0] | {"fee": info.get("fee", 0)}]}
                rows.append(row | {"blockNumber": info["blockNumber"], "internal_transactions": []})
            for call in info.get("internal_transactions", ()):
                ends = {"from_address": call["caller_address"]}
                ends["to_address"] = call["transferTo_address"]
                if address in ends.values():
                    data = {"note": call["note"], "rejected": call.get("rejected", False)}
                    data["call_value"] = {"_": call["callValueInfo"][0].get("callValue", 0)}
                    ids = {"internal_tx_id": call["hash"], "tx_id": info["id"]}
                    rows.append(ids | when | ends | {"data": data})
        return rows

    def _token_rows(self, address: str, contract: str | None) -> list[Json]:
        rows = []
        for info in (entry["info"] for entry in self.indexed()):
            for log in info.get("log", ()):
                token, *ends = (spell("41" + w[-40:]) for w in (log["address"], *log["topics"][1:]))
                if address in ends and contract in (None, token):
                    about = {
                        "symbol": "USDT",
                        "address": token,
                        "decimals": 6,
                        "name": "Tether USD",
                    }
                    rows.append(
                        {
                            "transaction_id": info["id"],
                            "token_info": about,
                            "block_timestamp": info["blockTimeStamp"],
                            "from": ends[0],
                            "to": ends[1],
                            "type": "Transfer",
                            "value": str(int(log["data"], 16)),
                        }
                    )
        return rows

    def _page(self, rows: list[Json], params: Json) -> Json:
        rows = [
            row for row in rows if row["block_timestamp"] >= int(params.get("min_timestamp", 0))
        ]
        is_ascending = params.get("order_by") == "block_timestamp,asc"
        rows.sort(key=lambda row: row["block_timestamp"], reverse=not is_ascending)
        first = int(params.get("fingerprint", "0"), 16)
        end = first + min(int(params.get("limit", 20)), 200)
        meta: Json = {"at": self.now(), "page_size": len(rows[first:end])}
        if end < len(rows):
            meta["fingerprint"] = f"{end:x}"
            meta["links"] = {"next": f"?{urlencode(params | {'fingerprint': f'{end:x}'})}"}
        return {"data": rows[first:end], "success": True, "meta": meta}


def serve(port: int, file: Path) -> None:
    node = TronNode(file)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = node.answer(self.path, body)
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

        def do_GET(self) -> None:
            self.do_POST()

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
