"""The converter contract against Uniswap's own, with callers who mean harm."""

from decimal import Decimal
from fractions import Fraction

import pytest
from web3 import Web3
from web3.exceptions import ContractLogicError

from gateway.demo.dev_chain import TOKENS, pool_at
from gateway.networks.catalog import Catalog
from gateway.networks.converting import SwapChoice
from gateway.networks.evm import addresses, calls, converters
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.uniswap import Uniswap, pool_code
from tests.support.treasury import new_address

USDC, USDT = TOKENS["USDC"], TOKENS["USDT"]
ETH, WAIT = 10**18, 3600


@pytest.fixture(scope="module")
def uniswap():
    # A chain of its own, as the tests move its clock.
    with running_chain("dev-a", 31337) as chain:
        yield Uniswap(chain)


class Converter:
    def __init__(self, uniswap, pool, token=None, *, cold=None, chain_id=31337, bought=USDC):
        self.uniswap, self.chain, self.token = uniswap, uniswap.chain, token
        self.cold = cold or new_address()
        routes = [(chain_id, token, pool, bought), (5, token, new_address(), new_address())]
        choice = SwapChoice("USDC", Decimal(1), WAIT)
        terms = converters.encode_terms(self.cold, choice, routes)
        self.address = converters.address_of(terms)
        self.send(converters.deployment(terms))

    def send(self, call, **more):
        return self.chain.send(call.as_dict() | {"gas": 2_000_000} | more)

    def give(self, units, token=None):
        if token := token or self.token:
            self.uniswap.tell(token, "mint(address,uint256)", self.address, units)
        else:
            self.chain.rpc("anvil_setBalance", self.address, hex(self.holds() + units))

    def holds(self, holder=None, token=None):
        holder = holder or self.address
        if token := token or self.token:
            return int.from_bytes(self.uniswap.ask(token, "balanceOf(address)", holder))
        return self.chain.web3.eth.get_balance(holder)

    @property
    def dollars(self):
        return Decimal(self.holds(self.cold, USDC)) / 10**6

    def swap(self, rate=Fraction(0), **more):
        return self.send(converters.swap(self.address, self.token, rate), **more)

    def refusal(self, rate=Fraction(0)):
        with pytest.raises(ContractLogicError) as refused:
            self.chain.web3.eth.call(converters.swap(self.address, self.token, rate).as_dict())
        return refused.value.message

    def give_notice(self):
        self.send(converters.give_notice(self.address, self.token))

    def pass_on(self, token=None, most=calls.WHOLE_BALANCE):
        return self.send(converters.pass_on(self.address, token or self.token, most))

    def wait(self, seconds):
        self.chain.rpc("evm_increaseTime", seconds)
        self.chain.mine()


@pytest.mark.parametrize("sells_first", [True, False])
# The last is 600 for a stablecoin with 18 places, where the tick has the other sign.
@pytest.mark.parametrize("price", [2000, Decimal("0.2"), 600 * 10**12])
def test_the_band_is_kept_to_a_few_ticks_at_any_price_and_order(uniswap, sells_first, price):
    pool = uniswap.pool(price, int(price * 10**5), sells_first=sells_first)
    converter = Converter(uniswap, pool.address)
    converter.give(ETH)
    # With the pool's fee of 0.05%, the first is 1.03% below the mean, and the second 0.97%.
    pool.move_to(price * Decimal("0.9902"))
    assert "outside the band" in converter.refusal()
    pool.move_to(price * Decimal("0.9908"))
    assert "below the rate" in converter.refusal(Fraction(price) / 10**12)
    converter.swap()
    assert Decimal("0.99") < converter.dollars / price < Decimal("0.9904")
    assert converter.holds() == 0


def test_a_token_is_swapped_though_its_transfer_returns_nothing(uniswap):
    converter = Converter(uniswap, uniswap.pool(1, sold=USDT).address, USDT)
    converter.give(100 * 10**6)
    converter.swap()
    assert (round(converter.dollars, 2), converter.holds()) == (Decimal("99.95"), 0)


@pytest.mark.parametrize(
    ("stood_at", "pushed_to", "is_swapped"),
    [(2000, 1984, True), (2000, 1900, False), (2100, 2000, False)],
    ids=["within the band", "beyond it", "back to a mean that lags behind a rise"],
)
def test_a_sandwich_in_one_block_takes_at_most_the_band(uniswap, stood_at, pushed_to, is_swapped):
    pool, chain = uniswap.pool(), uniswap.chain
    converter = Converter(uniswap, pool.address)
    converter.give(ETH)
    if stood_at != 2000:
        pool.move_to(stood_at)
    converter.wait(5)
    chain.rpc("evm_setAutomine", False)
    pool.move_to(pushed_to, gas=500_000, is_down=True)
    swap = converter.swap(gas=500_000)
    pool.move_to(stood_at, gas=500_000, is_down=False)
    chain.mine()
    chain.rpc("evm_setAutomine", True)
    assert chain.receipt(swap)["transactionIndex"] == 1
    if is_swapped:
        assert 1980 < converter.dollars < 1984
    else:
        assert (converter.dollars, converter.holds()) == (0, ETH)


@pytest.mark.parametrize("sells_first", [True, False])
def test_a_price_left_at_an_extreme_for_one_block_does_not_lower_the_band(uniswap, sells_first):
    pool, chain = uniswap.pool(depth=10**6, sells_first=sells_first), uniswap.chain
    converter = Converter(uniswap, pool.address)
    converter.give(ETH)
    # Twelve seconds there take 6% off the mean.
    assert chain.receipt(pool.move_to(Decimal("0.2")))["status"]
    chain.rpc("evm_increaseTime", 12)
    chain.rpc("evm_setAutomine", False)
    pool.move_to(1900, gas=2_000_000)
    swap = converter.swap()
    chain.mine()
    chain.rpc("evm_setAutomine", True)
    assert chain.receipt(swap)["transactionIndex"] == 1
    assert (converter.dollars, converter.holds()) == (0, ETH)


def test_calling_again_and_again_takes_no_more_than_the_band_of_the_whole(uniswap):
    pool = uniswap.pool(depth=10**6)
    converter, sold = Converter(uniswap, pool.address), 0
    while not converter.holds():
        converter.give(ETH // 2)
        sold += Decimal("0.5") * converter.chain.receipt(converter.swap())["status"]
    assert "outside the band" in converter.refusal()
    assert sold > 1
    assert converter.dollars >= sold * 1980


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"depth": 10**4}, "outside the band"),
        # It runs dry at a good price, having taken only a part.
        ({"depth": 10**6, "width": 10}, "outside the band"),
        ({"observations": 1}, "OLD"),
        (None, "no pool"),
    ],
    ids=["thin", "dry", "forgetful", "missing"],
)
def test_what_cannot_be_swapped_goes_on_once_its_notice_is_due(uniswap, options, words):
    pool = uniswap.pool(**options) if options else None
    converter = Converter(uniswap, pool.address if pool else new_address())
    converter.give(ETH)
    assert words in converter.refusal()
    converter.give_notice()
    converter.wait(WAIT - 60)
    # A second notice does not put the first off.
    converter.give_notice()
    converter.pass_on()
    assert converter.holds(converter.cold) == 0
    converter.wait(60)
    converter.pass_on()
    assert (converter.holds(converter.cold), converter.holds()) == (ETH, 0)


def test_a_stranger_cannot_pass_on_what_has_not_had_its_wait(uniswap):
    converter = Converter(uniswap, uniswap.pool().address)
    converter.give(1)
    converter.give_notice()
    converter.wait(WAIT)
    converter.give(ETH)
    for _ in range(2):
        converter.pass_on()
    assert converter.holds(converter.cold) == 1

    # A swap ends a notice, which so cannot be saved up for later money.
    converter.give_notice()
    converter.swap()
    converter.wait(WAIT)
    converter.give(ETH)
    converter.pass_on()
    assert converter.holds() == ETH


def test_not_even_the_pool_can_ask_for_anything_outside_a_swap(uniswap):
    pool, chain = new_address(), uniswap.chain
    converter = Converter(uniswap, pool, USDT)
    chain.rpc("anvil_impersonateAccount", pool)
    chain.rpc("anvil_setBalance", pool, hex(ETH))
    for token in (USDT, USDC):
        converter.give(5, token)
        for words in ([token], [USDT, token]):
            asked = 5, 0, bytes.fromhex(calls.as_words(*words))
            signature = "uniswapV3SwapCallback(int256,int256,bytes)"
            uniswap.tell(converter.address, signature, *asked, **{"from": pool})
        assert converter.holds(token=token) == 5


@pytest.mark.parametrize("demands", [[100], [1100], [100, 100], [99], []], ids=str)
def test_a_pool_is_paid_just_what_is_sold_and_only_once(uniswap, demands):
    chain, wrapped = uniswap.chain, uniswap.wrapped_coin()
    pool = chain.deploy("posing_pool", ("address", "address", "int256[]"), (wrapped, USDC, demands))
    converter = Converter(uniswap, pool)
    converter.give(100)
    # Takings in the wrapped coin, for which the owner has named no pool.
    chain.send(converters.call_to(wrapped, "deposit()").as_dict() | {"value": 1000})
    uniswap.tell(wrapped, "transfer(address,uint256)", converter.address, 1000)
    converter.swap()
    assert converter.holds(token=wrapped) == 1000
    assert converter.holds() == (0 if demands == [100] else 100)


def test_a_token_that_takes_a_fee_is_not_swapped_and_goes_on_as_it_is(uniswap):
    token = uniswap.chain.deploy("odd_token")
    converter = Converter(uniswap, uniswap.pool(1, sold=token).address, token)
    converter.give(10**8)
    uniswap.tell(token, "set_quirk(string)", "takes a fee")
    assert "IIA" in converter.refusal()
    converter.give_notice()
    converter.wait(WAIT)
    converter.pass_on()
    assert (converter.holds(converter.cold), converter.holds()) == (99 * 10**6, 0)


def test_a_stablecoin_that_will_not_move_leaves_the_cold_wallet_the_coin(uniswap):
    frozen = uniswap.chain.deploy("odd_token")
    pool = uniswap.pool(bought=frozen).address
    converter = Converter(uniswap, pool, bought=frozen)
    converter.give(ETH)
    uniswap.tell(frozen, "freeze(address)", pool)
    assert "TF" in converter.refusal()
    converter.give_notice()
    converter.wait(WAIT)
    converter.pass_on()
    assert converter.holds(converter.cold) == ETH


def test_with_no_pool_here_all_goes_on_at_once_even_to_a_wallet_that_refuses_coin(uniswap):
    cold, token = uniswap.chain.deploy("unpayable_wallet"), uniswap.chain.deploy("odd_token")
    converter = Converter(uniswap, new_address(), cold=cold, chain_id=1)
    converter.give(ETH)
    converter.give(1010, token)
    uniswap.tell(token, "set_quirk(string)", "fee on top")
    converter.pass_on()
    converter.pass_on(token, most=1000)
    assert (converter.holds(cold), converter.holds(cold, token)) == (ETH, 1000)


def test_the_demos_pool_passes_for_a_real_one(uniswap):
    uniswap.chain.open_pool()
    converter = Converter(uniswap, pool_at())
    converter.give(ETH)
    converter.swap()
    assert converter.dollars == 1999


def test_on_arbitrum_a_release_names_the_chains_own_block(uniswap):
    arb_sys, answers_77 = f"0x{100:040x}", "0x604d60005260206000f3"
    converter = Converter(uniswap, new_address(), chain_id=1)
    converter.give(1)
    uniswap.chain.rpc("anvil_setCode", arb_sys, answers_77)
    converter.pass_on()
    uniswap.chain.rpc("anvil_setCode", arb_sys, "0x")
    reply = uniswap.chain.web3.eth.call(converters.standing(converter.address, None).as_dict())
    assert converters.words_of(reply.to_0x_hex()) == [0, 0, 0, 0, 77]


@pytest.mark.parametrize(
    ("preset", "factory", "wrapped"),
    [
        ("ethereum", None, "0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2"),
        ("base", "0x33128a8fC17869897dcE68Ed026d694621f6FDfD", None),
        ("arbitrum", None, "0x82aF49447D8a07e3bd95BD0d56f35241523fBab1"),
        ("optimism", None, None),
    ],
)
def test_each_presets_pool_is_the_one_that_uniswaps_factory_makes(preset, factory, wrapped):
    factory = factory or "0x1F98431c8aD98523631AE4a59f267346ea31F984"
    wrapped = wrapped or "0x4200000000000000000000000000000000000006"
    network = Catalog({preset: {"rpc_url": "http://127.0.0.1:1"}})[preset]
    code_hash = addresses.keccak(bytes.fromhex(pool_code()[2:]))
    assert network.pools
    for bought, by_sold in network.pools.items():
        for sold, pool in by_sold.items():
            token = network.assets[sold].contract
            pair = sorted(map(calls.as_words, (token or wrapped, network.assets[bought].contract)))
            salt = Web3.keccak(hexstr="".join(pair) + calls.as_words(100 if token else 500))
            made = Web3.keccak(b"\xff" + bytes.fromhex(factory[2:]) + salt + code_hash)[12:]
            assert pool == addresses.checksummed(made)
