# pragma version 0.4.3
# pragma evm-version paris
# pragma optimize codesize
"""
@title Converter
@notice Stands between deposit addresses and a cold wallet. It can swap what it holds in
        a Uniswap V3 pool, within a band of the pool's own prices, or pass it on as it is.
        Either way only the cold wallet is paid. It has no owner, and anyone may call it.
@dev    The routes of all networks are in the init code, so the address is the same on
        each. Money arrives before the code does, so the constructor must never fail.
"""

MAX_ROUTES: constant(uint256) = 64
COIN: constant(address) = empty(address)
MEAN_SECONDS: constant(uint32) = 1800
BASIS_POINTS: constant(uint256) = 10_000
# A pool's fee is in millionths.
FEE_SCALE: constant(uint256) = 1_000_000

# Prices have this many binary places, and a caller's rate has more.
PRICE_BITS: constant(uint256) = 64
RATE_BITS: constant(uint256) = 96
# From one tick to the next, a price grows by 1.0001.
TICK: constant(uint256) = 2**PRICE_BITS * 10_001 // 10_000
TICK_BITS: constant(uint256) = 20
# Just inside what a pool takes as a limit. What is paid is bounded instead.
LOWEST_ROOT: constant(uint160) = 4295128740
HIGHEST_ROOT: constant(uint160) = 1461446703485210103287273052203988822378723970341

# On Arbitrum, block.number is Ethereum's, and this tells the chain's own.
ARB_SYS: constant(address) = 0x0000000000000000000000000000000000000064


struct Route:
    chain_id: uint256
    asset: address
    # Its other token is the asset, or the wrapped coin.
    pool: address
    stablecoin: address


struct Notice:
    due: uint256
    amount: uint256


interface Pool:
    def token0() -> address: view
    def token1() -> address: view
    def fee() -> uint24: view
    def observe(ages: DynArray[uint32, 3]) -> (DynArray[int56, 3], DynArray[uint160, 3]): view
    def swap(
        recipient: address, sells_first: bool, amount: int256, limit: uint160, data: Bytes[32]
    ) -> (int256, int256): nonpayable


interface Token:
    def balanceOf(holder: address) -> uint256: view
    def deposit(): payable


# Each names the block of the asset's one before, so all can be found with no search.
event Released:
    asset: indexed(address)
    amount: uint256
    # The pool's part of the amount.
    fee: uint256
    paid_in: address
    paid: uint256
    previous_block: uint256


COLD_WALLET: immutable(address)
BAND: immutable(uint256)
PATIENCE: immutable(uint256)

pools: HashMap[address, address]
stablecoins: HashMap[address, address]
notices: HashMap[address, Notice]
last_blocks: HashMap[address, uint256]
# The hash of the pool, the token and the amount that it is owed, until it has been paid.
under_way: bytes32


@deploy
def __init__(
    cold_wallet: address, band: uint16, patience: uint32, routes: DynArray[Route, MAX_ROUTES]
):
    """
    @param band In basis points: the most that a swap may lose, with the pool's fee.
    @param patience The seconds from a notice until what could be swapped may be passed on.
    """
    COLD_WALLET = cold_wallet
    BAND = convert(band, uint256)
    PATIENCE = convert(patience, uint256)
    for route: Route in routes:
        if route.chain_id == chain.id:
            self.pools[route.asset] = route.pool
            self.stablecoins[route.asset] = route.stablecoin


@external
@nonreentrant
def swap_all(asset: address, least_rate: uint256) -> uint256:
    """
    @notice Swaps all that it holds of the asset, and gives what the cold wallet got.
    @param least_rate Units paid for each unit sold, times 2**96. It can only tighten the band.
    """
    amount: uint256 = self._held(asset, self)
    if amount == 0:
        # Another caller was first.
        return 0
    pool: Pool = Pool(self.pools[asset])
    stablecoin: address = self.stablecoins[asset]
    assert pool.address.is_contract, "no pool"
    first: address = staticcall pool.token0()
    second: address = staticcall pool.token1()
    sells_first: bool = second == stablecoin
    sold: address = first if sells_first else second
    assert (sells_first or first == stablecoin) and asset in [COIN, sold], "wrong pool"

    least: uint256 = self._worth(pool, sells_first, amount) * (BASIS_POINTS - BAND) // BASIS_POINTS
    assert least != 0, "too little"
    if asset == COIN:
        extcall Token(sold).deposit(value=amount)
    before: uint256 = self._held(stablecoin, COLD_WALLET)
    self.under_way = keccak256(abi_encode(pool.address, sold, amount))
    extcall pool.swap(
        COLD_WALLET,
        sells_first,
        convert(amount, int256),
        LOWEST_ROOT if sells_first else HIGHEST_ROOT,
        abi_encode(sold),
    )
    paid: uint256 = self._held(stablecoin, COLD_WALLET) - before
    assert self.under_way == empty(bytes32) and paid >= least, "outside the band"
    assert paid >= (amount * least_rate) >> RATE_BITS, "below the rate"

    self.notices[asset] = empty(Notice)
    fee: uint256 = amount * convert(staticcall pool.fee(), uint256) // FEE_SCALE
    self._record(asset, amount, fee, stablecoin, paid)
    return paid


@external
def uniswapV3SwapCallback(owed_first: int256, owed_second: int256, data: Bytes[32]):
    """
    @dev Pays once, and just what is being sold. So a contract that only poses as the coin's
         pool cannot help itself to the wrapped coin that is held here besides.
    """
    sold: address = abi_decode(data, address)
    owed: uint256 = convert(max(owed_first, owed_second), uint256)
    # A pool that runs dry asks for only a part, and the rest would stay here, wrapped.
    assert keccak256(abi_encode(msg.sender, sold, owed)) == self.under_way, "outside the band"
    self.under_way = empty(bytes32)
    self._transfer(sold, msg.sender, owed)


@external
@nonreentrant
def give_notice(asset: address):
    """
    @notice Starts the wait for what it holds now. A swap ends it. So a stranger cannot
            spoil a swap that can be had, and no broken pool can lock the money in.
    """
    if self.notices[asset].amount == 0:
        self.notices[asset] = Notice(due=block.timestamp + PATIENCE, amount=self._held(asset, self))


@external
@nonreentrant
def pass_on(asset: address, most: uint256):
    """
    @notice Pays the cold wallet in the asset itself: at once if it has no pool here, and
            otherwise as much as a notice has become due for.
    @param most For tokens that cap a transfer or charge a fee on top.
    """
    held: uint256 = self._held(asset, self)
    amount: uint256 = min(self._passable(asset, held), most)
    if amount == 0:
        return
    paid: uint256 = amount
    if asset == COIN:
        # PUSH20, the wallet, SELFDESTRUCT: it runs no code of the wallet's, so none can refuse it.
        code: Bytes[22] = concat(0x73, convert(COLD_WALLET, bytes20), 0xff)
        courier: address = raw_create(code, value=amount)
    else:
        before: uint256 = self._held(asset, COLD_WALLET)
        self._transfer(asset, COLD_WALLET, amount)
        amount = held - self._held(asset, self)
        assert amount != 0, "not moved"
        paid = min(max(self._held(asset, COLD_WALLET), before) - before, amount)
    noticed: uint256 = self.notices[asset].amount
    self.notices[asset].amount = 0 if amount == held else noticed - min(noticed, amount)
    self._record(asset, amount, 0, asset, paid)


@external
@view
def standing(asset: address) -> (uint256, uint256, bool, bool, uint256):
    """
    @return What it holds, what it would pass on now, whether it has a pool, whether a
            notice stands, and the block of the last release.
    """
    held: uint256 = self._held(asset, self)
    return (
        held,
        self._passable(asset, held),
        self.pools[asset] != empty(address),
        self.notices[asset].amount != 0,
        self.last_blocks[asset],
    )


@internal
@view
def _passable(asset: address, held: uint256) -> uint256:
    if self.pools[asset] == empty(address):
        return held
    notice: Notice = self.notices[asset]
    return min(notice.amount, held) if block.timestamp >= notice.due else 0


@internal
@view
def _worth(pool: Pool, sells_first: bool, amount: uint256) -> uint256:
    """
    @dev At the better of two prices that no trade in this block can move: the mean, and
         that of the last second. By the mean alone, a caller could pocket a recent rise.
    """
    sums: DynArray[int56, 3] = (staticcall pool.observe([MEAN_SECONDS, 1, 0]))[0]
    sign: int256 = 1 if sells_first else -1
    now: int256 = convert(sums[2], int256)
    mean: int256 = sign * (now - convert(sums[0], int256)) // convert(MEAN_SECONDS, int256)
    last: int256 = sign * (now - convert(sums[1], int256))
    # A price that is left at an extreme from one block to the next drags the mean along. A tick
    # is a basis point, so an honest swap this far below the mean would fail anyway.
    assert mean - last <= 2 * convert(BAND, int256), "outside the band"
    tick: int256 = max(mean, last)

    # TICK to the power of the tick's size, by squaring. It stays above 1, and so keeps its digits.
    left: uint256 = convert(abs(tick), uint256)
    power: uint256 = TICK
    factor: uint256 = 2**PRICE_BITS
    for bit: uint256 in range(TICK_BITS):
        if left & 1 == 1:
            factor = (factor * power) >> PRICE_BITS
        left >>= 1
        if left == 0:
            break
        power = (power * power) >> PRICE_BITS
    return (amount * factor) >> PRICE_BITS if tick > 0 else amount * 2**PRICE_BITS // factor


@internal
@view
def _held(asset: address, holder: address) -> uint256:
    return holder.balance if asset == COIN else staticcall Token(asset).balanceOf(holder)


@internal
def _transfer(token: address, receiver: address, amount: uint256):
    # Tokens return true, nothing or false on success, so callers judge by balances.
    raw_call(token, abi_encode(receiver, amount, method_id=method_id("transfer(address,uint256)")))


@internal
def _record(asset: address, amount: uint256, fee: uint256, paid_in: address, paid: uint256):
    log Released(
        asset=asset,
        amount=amount,
        fee=fee,
        paid_in=paid_in,
        paid=paid,
        previous_block=self.last_blocks[asset],
    )
    height: uint256 = block.number
    if ARB_SYS.is_contract:
        answered: bool = False
        reply: Bytes[32] = b""
        answered, reply = raw_call(
            ARB_SYS,
            method_id("arbBlockNumber()"),
            max_outsize=32,
            gas=50_000,
            is_static_call=True,
            revert_on_failure=False,
        )
        if answered and len(reply) == 32:
            height = convert(reply, uint256)
    self.last_blocks[asset] = height
