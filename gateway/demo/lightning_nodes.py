"""Two Electrum nodes with a channel between them, and a Lightning address for the merchant's.

This runs by itself, under the Python that has Debian's Electrum, with a port and a folder. The
nodes speak the real protocol to each other. No chain lies beneath them: they are told that the
channel's funding is mined, which spares a Bitcoin node, an index server and half a minute.
The channel is new at each start. The nodes keep their keys and their invoices.
"""

import asyncio
import json
import logging
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from aiohttp import web
from electrum import constants, keystore, lnutil, util
from electrum.bip32 import BIP32Node
from electrum.invoices import PR_PAID, PR_UNPAID
from electrum.lnaddr import lndecode
from electrum.lnchannel import ChannelState
from electrum.lnworker import LNWorker, PaymentInfo
from electrum.simple_config import SimpleConfig
from electrum.transaction import PartialTransaction, PartialTxInput, PartialTxOutput, TxOutpoint
from electrum.wallet import Standard_Wallet
from electrum.wallet_db import WalletDB

HOST = "127.0.0.1"
CHANNEL_SATS = 100 * 10**8
HEIGHT = 200
LEAST_MSAT, MOST_MSAT = 1000, 10**11
INVOICE_SECONDS = 86_400


def new_node(folder: str, name: str) -> Any:
    config = SimpleConfig({"electrum_path": f"{folder}/{name}", "regtest": True})
    config.set_key("use_recoverable_channels", False)
    database = WalletDB("", manual_upgrades=False)
    keys = keystore.from_bip43_rootseed(os.urandom(32), "m/84'/1'/0'")
    database.put("keystore", keys.dump())
    database.put("gap_limit", 2)
    node_key = BIP32Node.from_rootseed(name.encode(), xtype="standard")
    database.put("lightning_privkey2", node_key.to_xprv())
    wallet = Standard_Wallet(database, None, config=config)
    chain = SimpleNamespace(height=lambda: HEIGHT, is_tip_stale=lambda: False)
    network = SimpleNamespace(
        config=config,
        asyncio_loop=asyncio.get_running_loop(),
        get_local_height=chain.height,
        blockchain=lambda: chain,
        proxy=None,
        channel_db=None,
        path_finder=None,
        lngossip=None,
    )
    node = wallet.lnworker
    node.lnwatcher = SimpleNamespace(add_channel=lambda *_: None)
    # With no gossip to find routes by, a node pays only through such a peer.
    node.is_trampoline_peer = lambda _: True
    LNWorker.start_network(node, network)
    return node


async def open_channel(payer: Any, merchant: Any) -> None:
    merchant.config.set_key("lightning_listen", f"{HOST}:{_free_port()}")
    await merchant.maybe_listen()
    place = merchant.config.get("lightning_listen")
    peer = await payer.add_peer(f"{merchant.node_keypair.pubkey.hex()}@{place}")
    coin = PartialTxInput(prevout=TxOutpoint(os.urandom(32), 0))
    coin.script_type, coin.script_sig, coin.witness = "p2wpkh", b"", b"\x01\x00"
    output = PartialTxOutput.from_address_and_value(lnutil.ln_dummy_address(), CHANNEL_SATS)
    await peer.channel_establishment_flow(
        funding_tx=PartialTransaction.from_io([coin], [output]),
        funding_sat=CHANNEL_SATS,
        push_msat=CHANNEL_SATS * 100,
        temp_channel_id=os.urandom(32),
    )
    for node in payer, merchant:
        (channel,), (peer,) = node.channels.values(), node.peers.values()
        channel.set_short_channel_id(lnutil.ShortChannelID.from_components(HEIGHT - 10, 1, 0))
        channel.set_state(ChannelState.FUNDED)
        peer.send_funding_locked(channel)
    while not all(each.is_active() for n in (payer, merchant) for each in n.channels.values()):
        await asyncio.sleep(0.01)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class Service:
    def __init__(self, nodes: dict[str, Any], url: str, journal: Path) -> None:
        self._nodes, self._url, self._journal = nodes, url, journal
        self._merchants_invoices: dict[str, str] = {}
        journal.touch()
        for line in journal.read_text().splitlines():
            self._take_up(*json.loads(line))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/.well-known/lnurlp/{name}", self.pay_request),
            web.get("/lnurlp/{node:payer|merchant}/callback", self.callback),
            web.get("/lnurlp/verify/{hash}", self.verify),
            web.post("/{node:payer|merchant}/invoice", self.invoice),
            web.post("/{node:payer|merchant}/pay", self.pay),
        ]

    async def pay_request(self, request: web.Request) -> web.Response:
        """LUD-16 and LUD-06. Every name but "payer" is the merchant's."""
        name = request.match_info["name"]
        node, address = "payer" if name == "payer" else "merchant", f"{name}@{request.host}"
        metadata = [["text/plain", f"Pay {address}"], ["text/identifier", address]]
        return web.json_response(
            {
                "tag": "payRequest",
                "callback": f"{self._url}/lnurlp/{node}/callback",
                "minSendable": LEAST_MSAT,
                "maxSendable": MOST_MSAT,
                "metadata": json.dumps(metadata),
            }
        )

    async def callback(self, request: web.Request) -> web.Response:
        amount = request.query.get("amount", "")
        if not amount.isdecimal() or not LEAST_MSAT <= int(amount) <= MOST_MSAT:
            return web.json_response({"status": "ERROR", "reason": "Amount out of range"})
        node = request.match_info["node"]
        made = self._new_invoice(node, int(amount), "Demo Coffee", INVOICE_SECONDS)
        verify = f"{self._url}/lnurlp/verify/{made['hash']}"
        return web.json_response({"pr": made["invoice"], "routes": [], "verify": verify})

    async def verify(self, request: web.Request) -> web.Response:
        """LUD-21."""
        if (invoice := self._merchants_invoices.get(request.match_info["hash"])) is None:
            return web.json_response({"status": "ERROR", "reason": "Not found"})
        node, payment_hash = self._nodes["merchant"], bytes.fromhex(request.match_info["hash"])
        settled = node.get_payment_status(payment_hash) == PR_PAID
        preimage = node.get_preimage(payment_hash).hex() if settled else None
        return web.json_response(
            {"status": "OK", "settled": settled, "preimage": preimage, "pr": invoice}
        )

    async def invoice(self, request: web.Request) -> web.Response:
        asked = await request.json()
        return web.json_response(self._new_invoice(request.match_info["node"], **asked))

    async def pay(self, request: web.Request) -> web.Response:
        name, invoice = request.match_info["node"], await request.text()
        node = self._nodes[name]
        try:
            is_paid, _ = await node.pay_invoice(invoice)
        except Exception as error:  # Electrum's refusals have no class in common.
            return web.Response(status=409, text=str(error))
        if not is_paid:
            return web.Response(status=409, text="The payment did not go through")
        payment_hash = lndecode(invoice).paymenthash
        preimage = node.get_preimage(payment_hash)
        (payee,) = self._nodes.keys() - {name}
        self._note(payee, invoice, preimage.hex(), PR_PAID)
        return web.json_response({"hash": payment_hash.hex(), "preimage": preimage.hex()})

    def _new_invoice(self, node: str, msat: int, memo: str, seconds: int) -> dict[str, str]:
        decoded, invoice = self._nodes[node].create_invoice(
            amount_msat=msat or None, message=memo, expiry=seconds, fallback_address=None
        )
        preimage = self._nodes[node].get_preimage(decoded.paymenthash)
        self._note(node, invoice, preimage.hex(), PR_UNPAID)
        return {"invoice": invoice, "hash": decoded.paymenthash.hex()}

    def _note(self, node: str, invoice: str, preimage: str, status: int) -> None:
        with self._journal.open("a") as journal:
            print(json.dumps([node, invoice, preimage, status]), file=journal)
        self._take_up(node, invoice, preimage, status)

    def _take_up(self, node: str, invoice: str, preimage: str, status: int) -> None:
        decoded = lndecode(invoice)
        info = PaymentInfo(decoded.paymenthash, decoded.get_amount_msat(), lnutil.RECEIVED, status)
        self._nodes[node].save_preimage(decoded.paymenthash, bytes.fromhex(preimage))
        self._nodes[node].save_payment_info(info)
        if node == "merchant":
            self._merchants_invoices[decoded.paymenthash.hex()] = invoice


async def serve(port: int, folder: str) -> None:
    parent = os.getppid()
    # It would log each refusal to pay, with a traceback.
    logging.getLogger("electrum").setLevel(logging.CRITICAL)
    constants.set_regtest()
    lnutil.LN_MAX_FUNDING_SAT = CHANNEL_SATS
    util._asyncio_event_loop = asyncio.get_running_loop()
    nodes = {name: new_node(folder, name) for name in ("payer", "merchant")}
    await open_channel(**nodes)
    application = web.Application()
    service = Service(nodes, f"http://{HOST}:{port}", Path(folder, "invoices.jsonl"))
    application.add_routes(service.routes())
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, HOST, port).start()
    while os.getppid() == parent:
        await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))
