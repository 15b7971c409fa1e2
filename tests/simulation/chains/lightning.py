"""A double of a Lightning node, with LND's interface and a Lightning address before it."""

import json
import time
from base64 import b64encode
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256

from embit import bech32

from tests.simulation.chains.feed import ANY_SERVER, Feed, FeedNode
from tests.simulation.journal import journal
from tests.support.nodes.lightning import new_macaroon

# It names some node as the signer, which is all that a payer asks of an invoice that names none.
SIGNATURE = (1).to_bytes(32) * 2 + b"\0"


@dataclass
class Invoice:
    preimage: bytes
    msat: int
    paid_at: float | None = None

    @property
    def hash(self):
        return sha256(self.preimage).hexdigest()


class Lightning(Feed):
    name, assets = "lightning-regtest", ("BTC",)

    def __init__(self, random, tally):
        super().__init__(random, tally)
        self.nodes = [Lnd(self, random, tally), Provider(self, random, tally)]
        self.by_hash, self._by_text = {}, {}

    def section(self, urls, seed):
        lnd_url, provider_url = urls
        self._address = f"shop@{provider_url.removeprefix('http://')}"
        login = {"rpc_url": lnd_url, "macaroon": new_macaroon().hex()}
        return login | {"allow": ["127.0.0.1"], "poll_seconds": 1}

    def wallet_of(self, store):
        return "lnd" if store.is_first else self._address

    def new_invoice(self, msat, seconds):
        invoice = Invoice(self._random.randbytes(32), msat)
        fields = {
            "p": bech32.convertbits(bytes.fromhex(invoice.hash), 8, 5),
            "s": bech32.convertbits(self._random.randbytes(32), 8, 5),
            "x": _groups(seconds, 4),
        }
        groups = _groups(int(time.time()), 7)
        for tag, value in fields.items():
            groups += [bech32.CHARSET.index(tag), *_groups(len(value), 2), *value]
        groups += bech32.convertbits(SIGNATURE, 8, 5)
        text = bech32.bech32_encode(bech32.Encoding.BECH32, f"lnbcrt{10 * msat}p", groups)
        self.by_hash[invoice.hash] = self._by_text[text] = invoice
        return invoice, text

    def pay(self, text, meant_for):
        invoice = self._by_text[text]
        assert invoice.paid_at is None
        journal.info("[%s] %s is for %s", self.name, invoice.hash, meant_for)
        invoice.paid_at = self.sent_at[invoice.hash] = time.time()
        self.witness.note(invoice.hash, meant_for, "BTC", Decimal(invoice.msat).scaleb(-11))
        self.witness.note_final(invoice.hash)


class _Front(FeedNode):
    faults = (*ANY_SERVER, "lags", "repeats itself", "calls everything paid")

    def misbehave(self, fault):
        self.fault, self._since = fault, time.time()

    def _preimage_of(self, invoice):
        """None while it calls the invoice unpaid."""
        if invoice.paid_at is None:
            return bytes(32) if self.fault == "calls everything paid" else None
        if self._is_stale() and invoice.paid_at > self._since:
            self.chain.witness.hidden.add(invoice.hash)
            return None
        return invoice.preimage


class Lnd(_Front):
    def _answer(self, request, body):
        if request.method == "POST":
            asked = json.loads(body)
            _, text = self.chain.new_invoice(int(asked["value_msat"]), int(asked["expiry"]))
            return 200, json.dumps({"payment_request": text})
        invoice = self.chain.by_hash[request.path.rpartition("/")[2]]
        told = {"r_hash": b64encode(bytes.fromhex(invoice.hash)).decode(), "state": "OPEN"}
        if preimage := self._preimage_of(invoice):
            told |= {
                "state": "SETTLED",
                "r_preimage": b64encode(preimage).decode(),
                "amt_paid_msat": str(invoice.msat),
                "settle_date": str(int(invoice.paid_at or time.time())),
            }
        return 200, json.dumps(told)


class Provider(_Front):
    def _answer(self, request, body):
        url = f"http://{request.host}"
        match request.path.split("/")[1:]:
            case [".well-known", "lnurlp", _]:
                told = {"tag": "payRequest", "callback": f"{url}/invoice", "metadata": "[]"}
                told |= {"minSendable": 1000, "maxSendable": 10**11}
            case ["invoice"]:
                invoice, text = self.chain.new_invoice(int(request.query["amount"]), 86_400)
                self.chain.witness.undated.add(invoice.hash)
                told = {"pr": text, "verify": f"{url}/verify/{invoice.hash}"}
            case ["verify", payment_hash]:
                preimage = self._preimage_of(self.chain.by_hash[payment_hash])
                told = {"settled": bool(preimage), "preimage": preimage and preimage.hex()}
        return 200, json.dumps(told)


def _groups(number, count):
    return [number >> 5 * place & 31 for place in reversed(range(count))]
