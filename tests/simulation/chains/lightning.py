"""The demo's real channel, with LND's interface and a Lightning address before the merchant."""

import json
import subprocess
import time
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from gateway.demo.lightning_channel import LightningChannel
from tests.simulation.chains.feed import ANY_SERVER, STALE, Feed, FeedNode
from tests.simulation.journal import journal
from tests.support.nodes.lightning import new_macaroon
from tests.support.waiting import eventually

PAGE = 100


@contextmanager
def running_channel(channel, folder):
    with subprocess.Popen(channel.command(folder)) as process:
        try:
            eventually(channel.is_up)
            yield channel
        finally:
            process.kill()


@dataclass
class Invoice:
    text: str
    hash: str
    msat: int
    memo: str
    made_at: int


class Lightning(Feed):
    name, assets = LightningChannel.name, ("BTC",)

    def __init__(self, channel, http, random, tally):
        super().__init__(random, tally)
        self._url, self._http = channel.url, http
        self.nodes = [Lnd(self, random, tally), Provider(self, random, tally)]
        self.by_hash, self._by_text = {}, {}

    def section(self, urls, seed):
        lnd_url, provider_url = urls
        self._address = f"shop@{provider_url.removeprefix('http://')}"
        login = {"rpc_url": lnd_url, "macaroon": new_macaroon().hex()}
        return login | {"allow": ["127.0.0.1"]}

    def wallet_of(self, store):
        return "lnd" if store.is_first else self._address

    async def new_invoice(self, msat, seconds, memo=""):
        asked = {"msat": msat, "seconds": seconds, "memo": memo}
        async with self._http.post(f"{self._url}/merchant/invoice", json=asked) as reply:
            made = await reply.json()
        invoice = Invoice(made["invoice"], made["hash"], msat, memo, int(time.time()))
        self.by_hash[invoice.hash] = self._by_text[invoice.text] = invoice
        return invoice

    async def preimage_of(self, invoice):
        """None until the merchant's node has been paid."""
        async with self._http.get(f"{self._url}/lnurlp/verify/{invoice.hash}") as reply:
            return (await reply.json())["preimage"]

    async def pay(self, text, meant_for):
        """The gateway may know of it before the payer does, so the witness is told first."""
        invoice, witness = self._by_text[text], self.witness
        journal.info("[%s] %s is for %s", self.name, invoice.hash, meant_for)
        self.sent_at[invoice.hash] = time.time()
        witness.note(invoice.hash, meant_for, "BTC", Decimal(invoice.msat).scaleb(-11))
        witness.note_final(invoice.hash)
        async with self._http.post(f"{self._url}/payer/pay", data=text) as reply:
            # On a slow machine, an invoice can expire first.
            (witness.note_moved if reply.ok else witness.note_lost)(invoice.hash)
            self._tally["invoices paid" if reply.ok else "invoices that could not be paid"] += 1


class _Front(FeedNode):
    faults = (*ANY_SERVER, *STALE, "calls everything paid")

    def misbehave(self, fault):
        self.fault, self._since = fault, time.time()

    async def _preimage_of(self, invoice):
        """None while it calls the invoice unpaid."""
        if (preimage := await self.chain.preimage_of(invoice)) is None:
            return "00" * 32 if self.fault == "calls everything paid" else None
        if self._is_stale() and self.chain.sent_at[invoice.hash] > self._since:
            self.chain.witness.hidden.add(invoice.hash)
            return None
        return preimage


class Lnd(_Front):
    async def _answer(self, request, body):
        if request.method == "POST":
            asked = json.loads(body)
            terms = int(asked["value_msat"]), int(asked["expiry"]), asked["memo"]
            invoice = await self.chain.new_invoice(*terms)
            return 200, json.dumps({"payment_request": invoice.text})
        if request.path == "/v1/invoices":
            return 200, json.dumps(self._page({k: int(v) for k, v in request.query.items()}))
        invoice = self.chain.by_hash[request.path.rpartition("/")[2]]
        told = {"r_hash": _base64(invoice.hash), "state": "OPEN"}
        if preimage := await self._preimage_of(invoice):
            told |= {
                "state": "SETTLED",
                "r_preimage": _base64(preimage),
                "amt_paid_msat": str(invoice.msat),
                "settle_date": str(int(self.chain.sent_at.get(invoice.hash, time.time()))),
            }
        return 200, json.dumps(told)

    def _page(self, asked):
        """The gateway asks for it after a restore."""
        listed = [
            {"add_index": str(index), "memo": each.memo, "payment_request": each.text}
            for index, each in enumerate(self.chain.by_hash.values(), 1)
            if index > asked["index_offset"]
            if asked["creation_date_start"] <= each.made_at <= asked["creation_date_end"]
        ][:PAGE]
        return {"invoices": listed, "last_index_offset": listed[-1]["add_index"] if listed else "0"}


class Provider(_Front):
    async def _answer(self, request, body):
        url = f"http://{request.host}"
        match request.path.split("/")[1:]:
            case [".well-known", "lnurlp", _]:
                told = {"tag": "payRequest", "callback": f"{url}/invoice", "metadata": "[]"}
                told |= {"minSendable": 1000, "maxSendable": 10**11}
            case ["invoice"]:
                invoice = await self.chain.new_invoice(int(request.query["amount"]), 86_400)
                self.chain.witness.undated.add(invoice.hash)
                told = {"pr": invoice.text, "verify": f"{url}/verify/{invoice.hash}"}
            case ["verify", payment_hash]:
                preimage = await self._preimage_of(self.chain.by_hash[payment_hash])
                told = {"settled": bool(preimage), "preimage": preimage}
        return 200, json.dumps(told)


def _base64(digits):
    return b64encode(bytes.fromhex(digits)).decode()
