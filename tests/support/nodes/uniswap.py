"""Uniswap V3's own contracts on an anvil chain. Their licences allow them in tests only."""

import json
import math
import os
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

from web3 import Web3

from gateway.demo.dev_chain import TOKENS, call_data

# Beside the virtual environment.
_PACKAGES = Path(sys.prefix).parent / ".tools" / "uniswap"
FEE, SPACING = 500, 10
_OBSERVATIONS_SLOT = 8
_WIDEST = 887_270


@cache
def artifact(path):
    return json.loads((_PACKAGES / path).read_text())


def pool_code():
    return artifact("v3-core/artifacts/contracts/UniswapV3Pool.sol/UniswapV3Pool.json")["bytecode"]


class Uniswap:
    def __init__(self, chain):
        self.chain = chain
        code = artifact("v3-core/artifacts/contracts/UniswapV3Factory.sol/UniswapV3Factory.json")
        self.factory = chain.receipt(chain.send({"data": code["bytecode"]}))["contractAddress"]
        self.trader = chain.deploy("trader")
        code = "0x" + artifact("v2-periphery/build/WETH9.json")["bytecode"]
        wrapped = chain.receipt(chain.send({"data": code}))["contractAddress"]
        self._wrapping_code = chain.web3.eth.get_code(wrapped).to_0x_hex()

    def tell(self, contract, signature, *arguments, **more):
        # An estimate may be a second too early, and so miss what a pool's oracle then writes.
        call = {"to": contract, "data": call_data(signature, *arguments), "gas": 6_000_000}
        return self.chain.send(call | more)

    def ask(self, contract, signature, *arguments):
        data = call_data(signature, *arguments) if arguments else Web3.keccak(text=signature)[:4]
        return self.chain.web3.eth.call({"to": contract, "data": data})

    def pool(self, price=2000, depth=10**8, *, sold=None, bought=TOKENS["USDC"], **options):
        """Of a wrapped coin of its own, unless a token is `sold`. `depth` is in dollars."""
        for token in filter(None, (sold, bought)):
            self.tell(token, "mint(address,uint256)", self.trader, 10**27)
        scale = Decimal(1) if sold else Decimal("1e-12")
        sold = sold or self.wrapped_coin(options.pop("sells_first", True))
        self.tell(self.factory, "createPool(address,address,uint24)", sold, bought, FEE)
        found = self.ask(self.factory, "getPool(address,address,uint24)", sold, bought, FEE)
        pool = Pool(self, Web3.to_checksum_address(found[12:]), sold, bought, scale)
        pool.open(price, depth, **options)
        return pool

    def wrapped_coin(self, is_first=True):
        address = Web3.to_checksum_address(
            (b"\0\0\1" if is_first else b"\xff" * 3) + os.urandom(17)
        )
        self.chain.rpc("anvil_setCode", address, self._wrapping_code)
        self.chain.send({"to": address, "value": 10**24, "data": Web3.keccak(b"deposit()")[:4]})
        self.tell(address, "transfer(address,uint256)", self.trader, 10**24)
        return address


class Pool:
    def __init__(self, uniswap, address, sold, bought, scale):
        self._uniswap, self.address, self._scale = uniswap, address, scale
        self._sells_first = int(sold, 16) < int(bought, 16)

    def open(self, price, depth, width=None, observations=40):
        """As if it had stood at that price for an hour. `width` is in ticks to either side."""
        uniswap, chain, root = self._uniswap, self._uniswap.chain, self._root(price)
        uniswap.tell(self.address, "initialize(uint160)", root)
        first = int.from_bytes(chain.web3.eth.get_storage_at(self.address, _OBSERVATIONS_SLOT))
        earlier = "0x" + (first - 3600).to_bytes(32).hex()
        chain.rpc("anvil_setStorageAt", self.address, hex(_OBSERVATIONS_SLOT), earlier)
        uniswap.tell(self.address, "increaseObservationCardinalityNext(uint16)", observations)
        tick = round(2 * math.log(root / 2**96, 1.0001) / SPACING) * SPACING
        ends = (tick - width, tick + width) if width else (-_WIDEST, _WIDEST)
        liquidity = int(depth * 10**6 / (price * self._scale) ** Decimal("0.5"))
        signature = "provide(address,int24,int24,uint128)"
        uniswap.tell(uniswap.trader, signature, self.address, *ends, liquidity)

    def move_to(self, price, **more):
        uniswap, root = self._uniswap, self._root(price)
        now = int.from_bytes(uniswap.ask(self.address, "slot0()")[:32])
        is_down = more.pop("is_down", root < now)
        signature = "move(address,bool,uint160)"
        return uniswap.tell(uniswap.trader, signature, self.address, is_down, root, **more)

    def _root(self, price):
        ratio = Decimal(price) * self._scale
        return int((ratio if self._sells_first else 1 / ratio).sqrt() * 2**96)
