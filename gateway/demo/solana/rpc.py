"""Answers for the ledger in the shapes of Solana's JSON-RPC, as far as a payment needs them."""

import json
import secrets
import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from typing import Any

from solders.hash import Hash
from solders.pubkey import Pubkey

from gateway.demo.solana.genesis import GENESIS_HASH
from gateway.demo.solana.ledger import Json, Ledger


class Refused(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


class Rpc:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._lock = Lock()
        self.methods: dict[str, Callable[..., object]] = {
            "getGenesisHash": lambda: GENESIS_HASH,
            "getFirstAvailableBlock": lambda: 0,
            "getSlot": lambda options=None: self._slot(options or {}),
            "getBlockTime": self._block_time,
            "getLatestBlockhash": self._blockhash,
            "getMultipleAccounts": self._accounts,
            "getSignaturesForAddress": self._signatures,
            "getTransaction": self._transaction,
            "sendTransaction": lambda text, options: ledger.send(b64decode(text)),
            "dev_step": ledger.step,
            "dev_drop": ledger.drop,
            "dev_addLookupTable": ledger.add_lookup_table,
        }

    def answer(self, call: Any) -> object:
        if isinstance(call, list):
            return [self.answer(each) for each in call]
        try:
            if (method := self.methods.get(call.get("method"))) is None:
                raise Refused(-32601, "Method not found")
            with self._lock:
                outcome = {"result": method(*call.get("params", ()))}
        except Refused as refusal:
            outcome = {"error": refusal.error}
        except (ValueError, TypeError, LookupError) as error:
            outcome = {"error": {"code": -32602, "message": f"Invalid params: {error}"}}
        return {"jsonrpc": "2.0", **outcome, "id": call.get("id")}

    def _slot(self, options: Json) -> int:
        is_final = options.get("commitment", "finalized") == "finalized"
        slot = self.ledger.final_slot if is_final else self.ledger.journal.slot
        if slot < options.get("minContextSlot", 0):
            raise Refused(-32016, "Minimum context slot has not been reached")
        return slot

    def _block_time(self, slot: int) -> int:
        """That of the last transaction up to it, as empty slots are not kept."""
        return max((each.time for each in self.ledger.journal.sent if each.slot <= slot), default=0)

    def _in_context(self, value: object) -> Json:
        return {"context": {"slot": self.ledger.journal.slot}, "value": value}

    def _blockhash(self, options: Json | None = None) -> Json:
        """Any is taken, so a new one each time keeps two equal payments apart."""
        blockhash = str(Hash(secrets.token_bytes(32)))
        return self._in_context({"blockhash": blockhash, "lastValidBlockHeight": 2**32})

    def _accounts(self, addresses: list[str], options: Json) -> Json:
        """Always as they are confirmed, and in base64."""
        if len(addresses) > 100:
            raise Refused(-32602, "Too many inputs provided; max 100")
        svm, part = self.ledger.svm, options.get("dataSlice", {"offset": 0, "length": None})
        clock = svm.get_clock()
        clock.slot, clock.unix_timestamp = self.ledger.journal.slot, int(time.time())
        svm.set_clock(clock)
        return self._in_context(
            [
                account
                and {
                    "data": [
                        b64encode(account.data[part["offset"] :][: part["length"]]).decode(),
                        "base64",
                    ],
                    "executable": account.executable,
                    "lamports": account.lamports,
                    "owner": str(account.owner),
                    "rentEpoch": account.rent_epoch,
                    "space": len(account.data),
                }
                for account in map(svm.get_account, map(Pubkey.from_string, addresses))
            ]
        )

    def _signatures(self, address: str, options: Json | None = None) -> list[Json]:
        options, ledger = options or {}, self.ledger
        newest, oldest = self._slot(options), 0
        if before := options.get("before"):
            newest = min(newest, self._slot_of(before) - 1)
        if until := options.get("until"):
            oldest = self._slot_of(until) + 1
        found = [e for e in ledger.by_address.get(address, ()) if oldest <= e["slot"] <= newest]
        return [
            {
                "blockTime": each["blockTime"],
                "confirmationStatus": "confirmed"
                if each["slot"] > ledger.final_slot
                else "finalized",
                "err": each["meta"]["err"],
                "memo": None,
                "signature": each["transaction"]["signatures"][0],
                "slot": each["slot"],
            }
            for each in found[::-1][: options.get("limit", 1000)]
        ]

    def _slot_of(self, signature: str) -> int:
        if signature not in self.ledger.transactions:
            raise Refused(-32020, f"Transaction {signature} not found")
        return int(self.ledger.transactions[signature]["slot"])

    def _transaction(self, signature: str, options: Json | None = None) -> Json | None:
        options, found = options or {}, self.ledger.transactions.get(signature)
        if found is None or found["slot"] > self._slot(options):
            return None
        version = found["version"]
        if version != "legacy" and version > options.get("maxSupportedTransactionVersion", -1):
            cause = f"Transaction version ({version}) is not supported by the requesting client"
            raise Refused(-32015, cause)
        return found


def serve(port: int, file: Path) -> None:
    rpc = Rpc(Ledger(file))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            call = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps(rpc.answer(call)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """The demo's terminal is for the gateway."""

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
