"""A deposit that never was, written into all that one node says of one block and those after it."""

from dataclasses import dataclass

from tests.simulation.model.witness import TRANSFER_TOPIC

SENDER = "0x" + "1e" * 20


@dataclass(eq=False)
class Invention:
    address: str
    # None for the coin.
    token: str | None
    units: int
    height: int
    # None where only the balance is invented, as if a contract had sent the coin.
    tx_hash: str | None

    def answer(self, method, params, block):
        """The result of a call about the transaction, which no real node knows."""
        if self.tx_hash and params[:1] == [self.tx_hash]:
            return self._receipt(block) if method.endswith("Receipt") else self._transaction(block)
        return None

    def add_to(self, method, params, result, block):
        """For the result of a call that covers the block."""
        match method:
            case _ if not self.tx_hash:
                return result
            case "eth_getBlockByNumber" | "eth_getBlockByHash":
                entry = self._transaction(block) if params[1] else self.tx_hash
                return {**result, "transactions": [*result["transactions"], entry]}
            case "eth_getBlockReceipts":
                return [*result, self._receipt(block)]
            case "eth_getLogs":
                return result + [each for each in self._logs(block) if _fits(each, params[0])]
            case "debug_traceBlockByHash":
                frame = {"type": "CALL", **self._call()}
                return [*result, {"txHash": self.tx_hash, "result": frame}]
        return result

    def _call(self):
        value = 0 if self.token else self.units
        return {"from": SENDER, "to": self.token or self.address, "value": hex(value)}

    def _place(self, block):
        return {"blockHash": block.hash, "blockNumber": hex(block.height)}

    def _transaction(self, block):
        # Two inventions must not pass for one transaction and its replacement.
        nonce = hex(int(self.tx_hash[:10], 16))
        return {"hash": self.tx_hash, "nonce": nonce, **self._call(), **self._place(block)}

    def _receipt(self, block):
        fees = {"gasUsed": hex(21_000), "effectiveGasPrice": "0x1"}
        outcome = {"transactionHash": self.tx_hash, "status": "0x1", "logs": self._logs(block)}
        return {**outcome, **fees, **self._call(), **self._place(block)}

    def _logs(self, block):
        topics = [TRANSFER_TOPIC, *(word(int(each, 16)) for each in (SENDER, self.address))]
        log = {"address": self.token, "topics": topics, "data": word(self.units)}
        place = {"transactionHash": self.tx_hash, "logIndex": "0xfff", **self._place(block)}
        return [{**log, **place}] if self.token else []


def word(number):
    return f"0x{number:064x}"


def _fits(log, query):
    wanted = [query.get("address"), *query.get("topics", [])]
    return all(
        not choices or given in str(choices).lower()
        for given, choices in zip([log["address"], *log["topics"]], wanted, strict=False)
    )
