"""The free plans of two RPC providers: what a call costs, and how each refuses one.

Prices, rates and wording follow the providers' docs and their users' reports. Neither provider
was ever called. Assumed: Alchemy's monthly allowance is spread evenly over the days, and a request
that costs more than a whole bucket is served when the bucket is full, and leaves it in debt.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

DAY = 86_400

# Alchemy's compute units, and Infura's credits.
_PRICES = {
    "debug_traceBlockByHash": (None, 1000),
    "debug_traceBlockByNumber": (None, 1000),
    "debug_traceCall": (None, 1000),
    "debug_traceTransaction": (None, 1000),
    "eth_blockNumber": (10, 80),
    "eth_call": (26, 80),
    "eth_chainId": (0, 5),
    "eth_estimateGas": (20, 300),
    "eth_feeHistory": (10, 80),
    "eth_gasPrice": (20, 80),
    "eth_getBalance": (20, 80),
    "eth_getBlockByHash": (20, 80),
    "eth_getBlockByNumber": (20, 80),
    "eth_getBlockReceipts": (20, 1000),
    "eth_getCode": (20, 80),
    "eth_getLogs": (60, 255),
    "eth_getProof": (20, 150),
    "eth_getStorageAt": (20, 80),
    "eth_getTransactionByHash": (20, 80),
    "eth_getTransactionCount": (20, 80),
    "eth_getTransactionReceipt": (20, 80),
    "eth_maxPriorityFeePerGas": (10, 80),
    "eth_sendRawTransaction": (40, 80),
    "eth_syncing": (0, 5),
    "net_version": (0, 5),
    "web3_clientVersion": (20, 80),
}


@dataclass(frozen=True)
class Refusal:
    """`status` is HTTP's, for a request with no other call in it."""

    reason: str
    status: int
    code: int
    message: str

    def reply_to(self, call):
        error = {"code": self.code, "message": self.message}
        return {"jsonrpc": "2.0", "id": call.get("id"), "error": error}


@dataclass(frozen=True)
class Plan:
    name: str
    # None for a method that the plan does not include.
    prices: dict
    rate: float
    bucket_seconds: float
    daily_quota: float
    log_range: int
    refuses_whole_requests: bool
    throttled: Refusal
    exhausted: Refusal
    too_wide: Callable[[int, int], Refusal]
    # Where a method weighs more on the rate than on the quota.
    weights: dict = field(default_factory=dict)

    def scaled(self, factor):
        """The same plan at a multiple of its rate and quota, for runs that compress time."""
        return replace(self, rate=self.rate * factor, daily_quota=self.daily_quota * factor)

    def price(self, method):
        assert method in self.prices, f"{self.name}'s price for {method} must be looked up."
        return self.prices[method] or 0

    def weight(self, method):
        return self.weights.get(method) or self.price(method)

    def cost(self, calls):
        """Of a count of calls by method."""
        return sum(self.price(method) * count for method, count in calls.items())


ALCHEMY = Plan(
    name="Alchemy",
    prices={method: units for method, (units, _) in _PRICES.items()},
    weights={"eth_getBlockReceipts": 500, "eth_sendRawTransaction": 250},
    rate=300,
    bucket_seconds=10,
    daily_quota=1_000_000,
    log_range=10,
    refuses_whole_requests=False,
    throttled=Refusal(
        "rate", 429, 429, "Your app has exceeded its compute units per second capacity."
    ),
    exhausted=Refusal("quota", 429, 429, "Monthly capacity limit exceeded."),
    too_wide=lambda first, last: Refusal(
        "range",
        400,
        -32600,
        "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range. "
        f"Based on your parameters, this block range should work: [{first:#x}, {first + 9:#x}]. "
        "Upgrade to PAYG for expanded block range.",
    ),
)
INFURA = Plan(
    name="Infura",
    prices={method: credits for method, (_, credits) in _PRICES.items()},
    rate=500,
    bucket_seconds=1,
    daily_quota=3_000_000,
    log_range=10_000,
    refuses_whole_requests=True,
    throttled=Refusal("rate", 429, -32005, "Too Many Requests"),
    exhausted=Refusal("quota", 402, 402, "Payment Required"),
    too_wide=lambda first, last: Refusal(
        "range", 200, -32602, f"range {last - first} exceeds limit of 10000"
    ),
)


@dataclass
class Verdict:
    """Either the HTTP status and body for the whole request, or replies to some calls, by id."""

    answer: tuple | None = None
    replies: dict = field(default_factory=dict)


class Meter:
    """One account, which any number of networks and threads may share. Refusals cost nothing."""

    def __init__(self, plan, clock=time.monotonic):
        self.plan, self._clock = plan, clock
        # What was served, by method, and what was not, by reason.
        self.calls, self.refusals = Counter(), Counter()
        # Nodes answer on threads of their own, where nobody would see an assertion fail.
        self._unpriced = set()
        self._lock = threading.Lock()
        self._began = self._filled_at = clock()
        self._bucket = plan.rate * plan.bucket_seconds
        self._day = self._spent_today = 0

    def cost(self, plan=None):
        """Of all that was served, under this meter's plan or another."""
        with self._lock:
            assert not self._unpriced, f"No price is known for {self._unpriced}."
            return (plan or self.plan).cost(self.calls)

    def exhaust(self):
        """Uses up today's quota."""
        with self._lock:
            self._refill()
            self._spent_today = float("inf")

    def renew(self):
        with self._lock:
            self._spent_today = 0

    def judge(self, sent, head):
        """Charges for a decoded request. `head()` gives the height, if a range of logs needs it."""
        calls = sent if isinstance(sent, list) else [sent]
        if unknown := {call["method"] for call in calls} - set(self.plan.prices):
            self._unpriced |= unknown
            raise AssertionError(f"No price is known for {unknown}.")
        refusals = {call["id"]: self._outside_the_plan(call, head) for call in calls}
        allowed = [call for call in calls if not refusals[call["id"]]]
        together = self.plan.refuses_whole_requests
        with self._lock:
            self._refill()
            for group in [allowed] if together else [[call] for call in allowed]:
                refusal = self._charge([call["method"] for call in group])
                refusals |= {call["id"]: refusal for call in group}
            self.refusals.update(each.reason for each in refusals.values() if each)
        if together and refusal:
            return Verdict((refusal.status, refusal.reply_to(calls[0])))
        if calls is not sent and (refusal := refusals[sent["id"]]):
            return Verdict((refusal.status, refusal.reply_to(sent)))
        refused = [(call, each) for call in calls if (each := refusals[call["id"]])]
        return Verdict(replies={call["id"]: each.reply_to(call) for call, each in refused})

    def _outside_the_plan(self, call, head):
        method = call["method"]
        if self.plan.prices[method] is None:
            advice = "upgrade to Pay As You Go, or Enterprise for access."
            message = f"{method} is not available on the Free tier - {advice}"
            return Refusal("method", 400, -32600, message)
        if method == "eth_getLogs" and "blockHash" not in (query := call["params"][0]):
            first, last = (height_of(query.get(end), head) for end in ("fromBlock", "toBlock"))
            if last - first >= self.plan.log_range:
                return self.plan.too_wide(first, last)
        return None

    def _refill(self):
        plan, now = self.plan, self._clock()
        refilled = self._bucket + (now - self._filled_at) * plan.rate
        self._bucket, self._filled_at = min(refilled, plan.rate * plan.bucket_seconds), now
        if (day := (now - self._began) // DAY) != self._day:
            self._day, self._spent_today = day, 0

    def _charge(self, methods):
        plan = self.plan
        weight = sum(map(plan.weight, methods))
        if self._spent_today >= plan.daily_quota:
            return plan.exhausted
        if weight and self._bucket < min(weight, plan.rate * plan.bucket_seconds):
            return plan.throttled
        self._bucket -= weight
        self._spent_today += sum(map(plan.price, methods))
        self.calls.update(methods)
        return None


def height_of(block, head):
    """Of a block's number or tag. Every tag but the first is taken for the head."""
    if block == "earliest":
        return 0
    return int(block, 16) if block and block.startswith("0x") else head()
