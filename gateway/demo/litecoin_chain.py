"""A regtest node whose wallet is the payer's. The tests use it too, also with bitcoind."""

import shutil
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from bitcoin.rpc import JSONRPCError, RawProxy

from gateway.demo.dev_network import GONE, NOT_MINED, CannotPlay, DevNetwork
from gateway.infra.host.programs import find_program, not_installed

# Coinbase outputs can be spent after 100 blocks.
FUNDING_BLOCKS = 150
# Regtest has nothing worth stealing, and the node listens on loopback only.
LOGIN = "demo:demo"


class LitecoinChain(DevNetwork, frozen=True):
    port: int
    program: str = "litecoind"

    # BIP 84's test account, of a phrase that everybody knows.
    wallet = (
        "vpub5Y6cjg78GGuNLsaPhmYsiw4gYX3HoQiRBiSwDaBXKUafCt9bNwWQiitDk5VZ5BVxYnQdwoTyXSs2JHRPAgjAv"
        "tbBrf8ZhDYe2jWAqvZVnsc"
    )

    @property
    def name(self) -> str:
        return f"{self.program.removesuffix('d')}-regtest"

    @property
    def url(self) -> str:
        return f"http://{LOGIN}@127.0.0.1:{self.port}"

    def missing(self) -> str | None:
        return None if shutil.which(self.program) else not_installed(self.program)

    def command(self, folder: Path) -> list[str]:
        folder = folder / self.name
        folder.mkdir(exist_ok=True)
        user, password = LOGIN.split(":")
        # Once MWEB is active, mining needs a peg-in; and Litecoin has replacement off by default.
        litecoin = ["-vbparams=mweb:-2:0", "-mempoolreplacement=1"]
        return [
            find_program(self.program),
            *("-regtest", f"-datadir={folder}", "-printtoconsole=0"),
            *("-listen=0", "-connect=0", "-dnsseed=0"),
            *(f"-rpcport={self.port}", f"-rpcuser={user}", f"-rpcpassword={password}"),
            *("-fallbackfee=0.0001", "-walletrbf=1"),
            # Making the usual 1,000 keys ahead is three quarters of its start.
            "-keypool=5",
            *(litecoin if self.program == "litecoind" else []),
        ]

    def config_section(self, confirmations: int, block_seconds: float) -> dict[str, Any]:
        return {
            "rpc_url": self.url,
            "confirmations": confirmations,
            "block_seconds": block_seconds or 1,
        }

    def summary(self) -> dict[str, Any]:
        return {"rpc_url": self.url, "assets": {"LTC": {"decimals": 8}}}

    def rpc(self, method: str, *params: object) -> Any:
        # A connection of its own each time, as the shop's threads share this object.
        proxy = RawProxy(self.url, timeout=60)
        try:
            return getattr(proxy, method)(*params)
        finally:
            proxy.close()

    def is_up(self) -> bool:
        try:
            self.rpc("getblockcount")
        except (OSError, JSONRPCError):
            return False
        return True

    @property
    def height(self) -> int:
        return int(self.rpc("getblockcount"))

    def prepare(self) -> None:
        if not self.rpc("listwallets"):
            # The last argument has it loaded again whenever the node restarts.
            self.rpc("createwallet", "payer", False, False, "", False, None, True)
        self.mine(max(FUNDING_BLOCKS - self.height, 0))
        self.rpc("gettxoutsetinfo")  # It writes the chain to disk on the way.

    def pay(self, address: str, asset: str, amount: Decimal) -> str:
        return str(self.rpc("sendtoaddress", address, f"{amount:.8f}"))

    def mine(self, blocks: int = 1) -> None:
        self.rpc("generatetoaddress", blocks, self.rpc("getnewaddress"))

    def take_back(self, deposit: Mapping[str, Any]) -> None:
        if not deposit["block_hash"]:
            raise CannotPlay(NOT_MINED)
        try:
            self.reorg_away(deposit["block_hash"], deposit["tx_hash"])
        except JSONRPCError:
            raise CannotPlay(GONE) from None

    def reorg_away(self, block_hash: str, tx_hash: str) -> None:
        """Replaces the block and all after it, and spends the payer's coins elsewhere in them."""
        rival = self.rival_of(tx_hash, block_hash)
        height = self.height
        self.rpc("invalidateblock", block_hash)
        self.rpc("generateblock", self.rpc("getnewaddress"), [rival])
        self.mine(max(height - self.height, 0))

    def rival_of(self, tx_hash: str, block_hash: str | None = None, after_height: int = 0) -> str:
        """A signed transaction that sends the same coins back to the payer, for a higher fee."""
        paying = self.rpc("getrawtransaction", tx_hash, True, block_hash)
        inputs = [{"txid": each["txid"], "vout": each["vout"]} for each in paying["vin"]]
        total = sum(each["value"] for each in paying["vout"]) - Decimal("0.001")
        outputs = {self.rpc("getnewaddress"): f"{total:.8f}"}
        draft = self.rpc("createrawtransaction", inputs, outputs, after_height)
        spent = [self._output(each["txid"], each["vout"]) for each in inputs]
        return str(self.rpc("signrawtransactionwithwallet", draft, spent)["hex"])

    def _output(self, txid: str, index: int) -> dict[str, object]:
        raw = self.rpc("gettransaction", txid)["hex"]
        output = self.rpc("decoderawtransaction", raw)["vout"][index]
        script, amount = output["scriptPubKey"]["hex"], f"{output['value']:.8f}"
        return {"txid": txid, "vout": index, "scriptPubKey": script, "amount": amount}
