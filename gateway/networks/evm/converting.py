"""Asks the node about a converter, and about a pool."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from gateway.networks.converting import Order, Released, Standing, SwapTerms
from gateway.networks.evm import converters
from gateway.networks.evm.calls import as_words
from gateway.networks.evm.converters import MEAN_SECONDS, call_to, words_of
from gateway.networks.evm.drafts import estimate_of
from gateway.networks.evm.nodes import EvmNodes
from gateway.networks.network import Asset
from gateway.networks.node import NodeError
from gateway.networks.treasury import Estimate, WouldRevert

# By what the converter or its pool says.
_REASONS = {
    "outside the band": "The pool would pay less than the band allows. It is thin, or has moved.",
    "too little": "It is too little to swap.",
    "no pool": "The pool does not exist.",
    "wrong pool": "The pool is not one of these two assets.",
    "OLD": "The pool does not keep its prices for 30 minutes.",
}


def _explained(error: WouldRevert) -> WouldRevert:
    known = (reason for words, reason in _REASONS.items() if words in str(error))
    return WouldRevert(next(known, f"The pool or a token refuses: {error}"))


class EvmConverter:
    def __init__(self, nodes: EvmNodes, terms: SwapTerms) -> None:
        self._nodes = nodes
        self._terms = terms.encoded
        self._address = converters.address_of(terms.encoded)

    async def standing(self, asset: Asset, at: str) -> Standing | None:
        reply = await self._nodes.result_of(converters.standing(self._address, asset.contract), at)
        if reply == "0x":
            return None
        if len(found := words_of(reply)) != 5:
            raise NodeError("it gives a malformed answer about the converter")
        return Standing(found[0], found[1], bool(found[2]), bool(found[3]), found[4])

    async def releases_in(self, asset: Asset, height: int) -> tuple[Sequence[Released], int]:
        topics = [converters.RELEASED_TOPIC, "0x" + as_words(asset.contract)]
        found, before = [], height
        for log in await self._nodes.logs_in(height, self._address, topics):
            if len(words := words_of(log.data)) != 5:
                raise NodeError("it sent a malformed log")
            units, fee_units, paid_in, paid_units, previous = words
            paid_asset = self._asset_at(paid_in)
            found.append(
                Released(
                    log.block_hash, log.transaction_hash, units, fee_units, paid_asset, paid_units
                )
            )
            before = min(before, previous)
        if before == height:
            raise NodeError(f"it lacks some of the logs of block {height}")
        return found, before

    def _asset_at(self, contract: int) -> Asset:
        network, key = self._nodes.network, f"0x{contract:040x}"
        if asset := network.tokens.get(key) if contract else network.coin:
            return asset
        raise NodeError(f"the converter has paid in {key}, which is not in the config")

    async def quote(self, asset: Asset, at: str) -> int:
        try:
            reply = await self._nodes.result_of(converters.swap(self._address, asset.contract), at)
        except WouldRevert as error:
            raise _explained(error) from None
        return sum(words_of(reply)[:1])

    async def estimate(
        self, wallet: str, order: Order, asset: Asset, least_rate: Fraction = Fraction(0)
    ) -> Estimate:
        nodes, address, token = self._nodes, self._address, asset.contract
        call = {
            "deploy": converters.deployment(self._terms),
            "swap": converters.swap(address, token, least_rate),
            "give notice": converters.give_notice(address, token),
            "pass on": converters.pass_on(address, token),
        }[order]
        try:
            cost = await nodes.cost(wallet, call)
        except WouldRevert as error:
            raise _explained(error) if order == "swap" else error from None
        return estimate_of(nodes.network, cost, await nodes.gas_price())


async def mean_price(nodes: EvmNodes, pool: str, asset: Asset, stablecoin: Asset) -> Decimal:
    async def ask(signature: str, *arguments: int) -> list[int]:
        try:
            found = words_of(await nodes.result_of(call_to(pool, signature, *arguments), None))
        except WouldRevert as error:
            raise _explained(error) from None
        if not found:
            raise WouldRevert(_REASONS["no pool"])
        return found

    pair = [f"0x{(await ask(name))[0]:040x}" for name in ("token0()", "token1()")]
    if stablecoin.key not in pair or (asset.contract and asset.key not in pair):
        raise WouldRevert(_REASONS["wrong pool"])
    # Two offsets and a length come before the sums of ticks.
    then, now = (await ask("observe(uint32[])", 32, 2, MEAN_SECONDS, 0))[3:5]
    ticks = Decimal((now - then + 2**255) % 2**256 - 2**255) / MEAN_SECONDS
    rate = Decimal("1.0001") ** (ticks if pair[1] == stablecoin.key else -ticks)
    return rate.scaleb(asset.decimals - stablecoin.decimals)
