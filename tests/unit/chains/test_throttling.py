"""A provider's limits slow the client down and never stop it. The clock is the test's own."""

import asyncio
import json
from types import SimpleNamespace

import httpx
import pytest

from gateway.infra.net.outbound import Reply
from gateway.networks import json_rpc, pace
from gateway.networks.json_rpc import RpcClient
from gateway.networks.node import QuotaExhausted, Throttled
from tests.support.nodes.meter import ALCHEMY, INFURA, Meter
from watchers.evm.gaps import is_too_wide, narrower_range

BOTH_PLANS = pytest.mark.parametrize("plan", [ALCHEMY, INFURA], ids=lambda plan: plan.name)


class Provider:
    """It stands in for the HTTP client and the clock."""

    def __init__(self, plan, monkeypatch):
        self.seconds, self.retry_after = 0, None
        self.meter = Meter(plan, lambda: self.seconds)
        for module in (json_rpc, pace):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.seconds))
        monkeypatch.setattr(pace, "asyncio", self)
        self.rpc = RpcClient(self, "http://node.example")

    async def sleep(self, seconds):
        self.seconds += max(seconds, 0)

    async def request(self, url, body, *_, **__):
        if waited := self.retry_after:
            self.retry_after = None
            return Reply(429, httpx.Headers({"retry-after": str(waited)}), b"", True)
        sent = json.loads(body)
        verdict = self.meter.judge(sent, None)
        calls = sent if isinstance(sent, list) else [sent]
        replies = [
            verdict.replies.get(each["id"], {"id": each["id"], "result": each["params"][0]})
            for each in calls
        ]
        status, answer = verdict.answer or (200, replies if calls is sent else replies[0])
        return Reply(status, httpx.Headers(), json.dumps(answer).encode(), True)

    def ask(self, count):
        return asyncio.run(self.rpc.each(int, "eth_call", [(n,) for n in range(count)]))


@BOTH_PLANS
def test_each_call_is_paid_for_once_and_the_rate_is_learnt(plan, monkeypatch):
    provider = Provider(plan, monkeypatch)
    assert provider.ask(2000) == list(range(2000))
    assert provider.meter.calls == {"eth_call": 2000}
    assert provider.seconds < 1.6 * provider.meter.cost() / plan.rate
    assert provider.meter.refusals["rate"] < 500


def test_it_waits_as_long_as_it_is_told_or_gives_way_to_the_next_node(monkeypatch):
    provider = Provider(ALCHEMY, monkeypatch)
    provider.retry_after = 5
    assert (provider.ask(1), provider.seconds) == ([0], 5)
    provider.retry_after = 300
    with pytest.raises(Throttled) as refusal:
        provider.ask(1)
    assert refusal.value.retry_after_seconds == 300


@BOTH_PLANS
@pytest.mark.parametrize("count", [1, 4])
def test_an_exhausted_quota_is_not_taken_for_throttling(plan, count, monkeypatch):
    provider = Provider(plan, monkeypatch)
    provider.meter.exhaust()
    with pytest.raises(QuotaExhausted):
        provider.ask(count)


@pytest.mark.parametrize(
    ("refusal", "learnt"),
    [
        (ALCHEMY.too_wide(0x1234, 0x9999).message[:160], 10),
        ("eth_getLogs is limited to a 5 range, upgrade from discover plan", 5),
        ("range 9999 exceeds limit of 2000", 2000),
        ("eth_getLogs is limited to a 1,000 range", 1000),
        ("block range is too wide", 2500),
    ],
)
def test_the_range_for_logs_is_taken_from_the_refusal(refusal, learnt):
    assert narrower_range(f"eth_getLogs: {refusal} (35)", 10_000) == learnt


@pytest.mark.parametrize(
    ("refusal", "is_a_limit"),
    [
        ("exceed maximum block range 5000", True),
        ("block range extends beyond current head block", False),
        ("invalid block range params", False),
    ],
)
def test_a_node_that_lags_does_not_narrow_the_range(refusal, is_a_limit):
    assert is_too_wide(f"eth_getLogs: {refusal} (-32602)") == is_a_limit


@pytest.mark.parametrize("reason", ["daily limit exceeded", "over capacity"])
def test_a_contracts_reason_for_a_revert_is_not_the_providers(reason):
    async def request(*_, **__):
        error = {"code": 3, "message": f"execution reverted: {reason}"}
        return Reply(200, httpx.Headers(), json.dumps({"id": 0, "error": error}).encode(), True)

    rpc = RpcClient(SimpleNamespace(request=request), "http://node.example")
    (answer,) = asyncio.run(rpc.try_each(str, "eth_call", [()]))
    assert reason in str(answer)
