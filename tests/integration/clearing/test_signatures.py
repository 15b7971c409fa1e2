"""Paying by signature and by x402, on Circle's own token."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from itertools import count

import pytest
from msgspec import to_builtins
from psycopg.conninfo import conninfo_to_dict
from x402 import x402ClientSync
from x402.http.clients import x402_requests
from x402.mechanisms.evm.exact import register_exact_evm_client

from gateway.clearing.signatures.service import Signatures
from gateway.core import clock
from gateway.flows import flows
from gateway.flows.model import Advance
from gateway.infra.host.settings_file import load_settings
from gateway.infra.net.outbound import HttpClient
from gateway.networks.authorization import Authorization
from gateway.networks.converting import SwapTerms
from gateway.operations.backups.restoring import resume
from gateway.payments.service import Payments
from gateway.roles.clearing import Clearing
from gateway.roles.runtime import run_with
from gateway.stores.outlets import set_outlet
from gateway.stores.store_settings import set_screening, set_signature_limits
from gateway.stores.stores import ScreeningPolicy, SignatureLimits, load_store
from tests.support.commands import tillwatch
from tests.support.crashes.in_process import dies_in
from tests.support.dashboard import add_person
from tests.support.gateway import Gateway, copy_database, new_database, section_for
from tests.support.nodes.anvil import running_chain
from tests.support.nodes.fiat_token import deploy_fiat_token
from tests.support.outside.agent import (
    JSON,
    Agent,
    ask,
    decoded,
    offer_of,
    present,
    submission,
    verdict,
)
from tests.support.treasury import Treasury, new_address
from tests.support.waiting import eventually

PAYLOAD = "invalid_exact_evm_payload"
USED = 402, "invalid_exact_evm_nonce_already_used"
SETTLED = 200, None


@pytest.fixture(scope="module")
def world(tmp_path_factory, cluster):
    """On a chain of its own, as it stops the mining. Each deposit gets a second opinion."""
    with running_chain("dev-a", 31337, tokens=False) as chain:
        token = deploy_fiat_token(lambda call: chain.receipt(chain.send(call))["contractAddress"])
        section = section_for(
            chain,
            rpc_url=[chain.url, f"{chain.url}/?second"],
            block_seconds=0.2,
            sweep_threshold_usd=0,
            funds_check_seconds=1,
            tokens={"USDC": {"contract": token, "decimals": 6, "eip3009_name": "USD Coin"}},
        )
        folder = tmp_path_factory.mktemp("signatures")
        with Gateway(folder, new_database(cluster), {"dev-a": section}) as gateway:
            yield Treasury(gateway, chain, None, None, {"USDC": token})
            assert "Traceback" not in gateway.log


def store_in(world, limits=("1", "5", "100"), **options):
    shop = world.add_store(**options)
    limits = SignatureLimits(*map(Decimal, limits))
    world.run(lambda unit: set_signature_limits(unit, shop.store_id, limits))
    # The gas counts only once the watcher has its block.
    world.gateway.settle(world.chain)
    return shop


@pytest.fixture(scope="module")
def any_store(world):
    return store_in(world)


def agent_with(world, usdc):
    agent = Agent()
    world.give(agent.address, "USDC", usdc)
    return agent


def in_process(world, work):
    gateway = world.gateway
    return run_with(load_settings(gateway.config, {}), gateway.catalog, gateway.database_url, work)


def hand_in(world, *pairs):
    """As the web role does, without waiting for the outcome. Returns the flows' ids."""

    async def accept(runtime):
        signatures = Signatures(runtime.database, Payments(runtime.settings, runtime.catalog))
        return [
            await signatures.accept(
                payment["reference_id"], runtime.catalog["dev-a"], _read(signed)
            )
            for payment, signed in pairs
        ]

    return in_process(world, accept)


def _read(signed):
    terms = signed["payload"]["authorization"]
    return Authorization(
        asset="USDC",
        payer=terms["from"].lower(),
        recipient=terms["to"].lower(),
        units=int(terms["value"]),
        valid_after=0,
        valid_before=int(terms["validBefore"]),
        nonce=terms["nonce"],
        signature=signed["payload"]["signature"],
    )


def ending_of(world, flow_id):
    sql = "SELECT coalesce(failure_code, state) FROM flow WHERE id = %s AND state IN (%s, %s)"
    return eventually(lambda: world.gateway.sql(sql, flow_id, "SUCCESS", "FAILED"))[0][0]


def until_paid(world, shop, payment):
    return world.mining_until(lambda: (now := shop.read(payment))["paid"] and now)


@contextmanager
def in_flight(world, shop, payment, signed):
    """The gateway's transaction waits in the mempool for the block, which is mined at the end."""
    with ThreadPoolExecutor(1) as thread, world.not_mining():
        waiting = thread.submit(present, payment, signed)
        (seen,) = shop.wait_for_deposits(payment, "seen")["deposits"]
        eventually(lambda: world.chain.rpc("eth_getTransactionByHash", seen["tx_hash"]))
        yield waiting
        world.chain.mine()


def test_the_makers_client_pays_for_less_gas_than_a_transfer_and_its_sweep(world):
    shop, agent, chain = store_in(world), agent_with(world, 100), world.chain
    # First, so that both ways find the factory there and the cold wallet in use.
    world.until_settled(shop, world.pay(shop, "100"))
    payment = shop.create("20", currency="EUR", description="A report")
    client = x402ClientSync().set_spend_controls(False)
    register_exact_evm_client(client, agent.account)
    with x402_requests(client) as session:
        session.trust_env = False
        reply = session.get(payment["url"], headers=JSON)
        told = decoded(reply, "PAYMENT-RESPONSE")
        assert (reply.status_code, told["success"], reply.json()["paid"]) == (200, True, False)
        assert session.get(payment["url"], headers=JSON).status_code == 202
        (settlement,) = world.until_settled(shop, payment)
        assert session.get(payment["url"], headers=JSON).json()["paid"]
    (deposit,) = shop.read(payment)["deposits"]
    assert (deposit["amount"], deposit["sender"]) == ("25", agent.address)
    assert deposit["tx_hash"] == told["transaction"] == settlement["tx_hash"]
    assert shop.event_names(payment).count("payment.filled") == 1
    assert (world.held_by(shop.cold, "USDC"), world.sent_by(agent.address)) == (125, 0)
    world.until_booked(shop, "USDC", cold_wallet=125, unswept=0)

    other = shop.quoted("25")
    transfer = world.send_from(new_address(), other["quote"]["address"], "USDC", "25")
    (swept,) = world.until_settled(shop, other)
    signing, *usual = [
        chain.receipt(each)["gasUsed"] for each in (deposit["tx_hash"], transfer, swept["tx_hash"])
    ]
    print("gas:", signing, usual)
    assert signing < sum(usual)
    assert "The payer has signed" in add_person(world.gateway, shop).read(
        f"~/payments/{payment['reference_id']}"
    )


def test_only_a_program_is_asked_and_only_once_an_owner_has_said_so(world):
    shop = world.add_store(gas=None)
    owner, payment = add_person(world.gateway, shop), shop.create("5")
    assert "text/html" in ask(payment).headers["content-type"]
    limits = {"least_price": "2", "gas_per_payment": "5", "gas_per_day": "4.99"}
    assert "must be at least" in owner.post("~/settings/signatures", **limits).text
    owner.submit("~/settings/signatures", **limits | {"gas_per_day": "50"})
    eventually(lambda: ask(payment).status_code == 402)
    for accept, status in (
        ("application/json, text/plain, */*", 402),
        ("Application/JSON; q=0.5", 402),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", 200),
        ("text/html, application/json", 200),
        ("application/json;q=0", 200),
        ("*/*", 200),
    ):
        assert ask(payment, Accept=accept).status_code == status, accept
    # Asking locks the price once, and chooses nothing for the payer.
    assert shop.event_names(payment) == ["payment.created", "payment.progress"]
    assert shop.read(payment)["quote"] is None
    for unsignable in (shop.create("1.99"), shop.create("5", assets=["ETH"])):
        assert ask(unsignable).json()["code"] == "not_offered"

    signed = agent_with(world, 5).sign(offer_of(payment))
    assert verdict(present(payment, signed)) == (402, "gas_unavailable")
    assert len(shop.alerts("signatures_refused")) == 1
    assert shop.read(payment)["deposits"] == []
    shop.post(shop.path(payment, "/cancel"))
    assert ask(payment).status_code == 409
    assert verdict(present(payment, signed)) == (409, "payment_closed")


def test_it_passes_a_converter_by_and_is_not_offered_where_it_would_pass_screening(world):
    shop, screening, network = store_in(world), store_in(world), world.gateway.catalog["dev-a"]

    async def set_up(unit):
        store = await load_store(unit, shop.store_id)
        terms = to_builtins(SwapTerms("USDC", Decimal(1), 60, {}, ""))
        outlet = [network], "converter", new_address(), clock.now(), terms
        await set_outlet(unit, store, *outlet, cold_wallet_id=store.wallet_for(network).id)
        await set_screening(unit, screening.store_id, ScreeningPolicy("everything"))

    world.run(set_up)
    payment, held = shop.create("10"), screening.create("10")
    signed = agent_with(world, 10).sign(offer := offer_of(payment))
    assert "text/html" in ask(held).headers["content-type"]
    assert present(held, Agent().sign(offer, to=screening.cold)).json()["code"] == "not_offered"
    assert verdict(present(payment, signed)) == SETTLED
    pays = "SELECT role FROM deposit_address JOIN wallet ON id = wallet_id WHERE payment_id = %s"
    assert world.gateway.sql(pays, payment["reference_id"]) == [("converter",)]
    world.until_settled(shop, payment)
    world.until_booked(shop, "USDC", cold_wallet=10)


def test_an_authorization_that_does_not_fit_costs_no_gas(world):
    shop, agent = store_in(world), agent_with(world, 10)
    payment = shop.create("10")
    offer, soon = offer_of(payment), str(int(time.time()) + 60)
    mined_elsewhere = agent_with(world, 20).sign(offer)
    world.chain.send(submission(mined_elsewhere))
    for signed, reason in (
        (agent.sign(offer, to=new_address()), f"{PAYLOAD}_recipient_mismatch"),
        (agent.sign(offer, value="9999999"), f"{PAYLOAD}_authorization_value_mismatch"),
        (agent.sign(offer, validAfter=soon), f"{PAYLOAD}_authorization_valid_after"),
        (agent.sign(offer, seconds=3), f"{PAYLOAD}_authorization_valid_before"),
        (agent.sign(offer, seconds=3600), f"{PAYLOAD}_authorization_valid_before"),
        (Agent().sign(offer, **{"from": agent.address}), f"{PAYLOAD}_signature"),
        (Agent().sign(offer), "insufficient_funds"),
        (mined_elsewhere, USED[1]),
    ):
        assert verdict(present(payment, signed)) == (402, reason)
    with world.not_mining():
        pending_elsewhere = agent.sign(offer)
        world.chain.send(submission(pending_elsewhere))
        assert verdict(present(payment, pending_elsewhere)) == USED
    good = agent.sign(offer)
    for signed, status in (
        (good | {"x402Version": 1}, 400),
        (good | {"payload": {"signature": "0x00"}}, 400),
        ([], 400),
        (agent.sign(offer, value=str(10**76)), 402),
        (good | {"accepted": offer | {"network": "eip155:1"}}, 402),
        (good | {"accepted": offer | {"scheme": "upto"}}, 402),
    ):
        assert present(payment, signed).status_code == status
    assert ask(payment, **{"PAYMENT-SIGNATURE": "not base64!"}).status_code == 400
    world.chain.mine(3)
    world.gateway.settle(world.chain)
    assert (shop.read(payment)["deposits"], world.sent_by(shop.gas)) == ([], 0)

    world.give(agent.address, "USDC", 10)
    last_block = world.chain.web3.eth.get_block("latest")["timestamp"]
    eventually(lambda: time.time() > last_block + 1)
    fresh = agent.sign(offer, validAfter=str(last_block))
    world.chain.rpc("evm_setNextBlockTimestamp", last_block)
    assert verdict(present(payment, fresh)) == (402, f"{PAYLOAD}_authorization_valid_after")
    world.chain.rpc("evm_setNextBlockTimestamp", last_block + 1)
    assert verdict(present(payment, fresh)) == SETTLED
    world.chain.set_clock()


def test_in_flight_it_holds_its_payment_and_counts_whoever_submits_it(world):
    shop, agent = store_in(world), agent_with(world, 30)
    payment, onlookers = shop.create("10"), shop.create("10")
    signed = agent.sign(offer := offer_of(payment))
    with in_flight(world, shop, payment, signed) as waiting:
        assert verdict(present(onlookers, signed)) == USED
        assert verdict(present(payment, agent.sign(offer))) == (409, "deposit_confirming")
        assert shop.http.post(shop.path(payment, "/cancel")).status_code == 409
        world.gateway.expire_now(payment)
        strangers = world.chain.send(submission(signed))
    for reply in (waiting.result(), present(payment, signed)):
        assert verdict(reply) == SETTLED
        assert decoded(reply, "PAYMENT-RESPONSE")["transaction"] == strangers
    (deposit,) = until_paid(world, shop, payment)["deposits"]
    assert (deposit["tx_hash"], shop.read(onlookers)["deposits"]) == (strangers, [])

    world.until_booked(shop, "USDC", cold_wallet=10)
    world.chain.reorg_from(world.chain.height_of(strangers))
    # The gateway's own transaction goes out again, and this time is the first.
    again = world.mining_until(
        lambda: (now := shop.read(payment))["deposits"][0]["tx_hash"] != strangers and now
    )
    assert [each["id"] for each in again["deposits"]] == [deposit["id"]]
    world.mining_until(lambda: shop.read(payment)["deposits"][0]["final"])
    world.until_booked(shop, "USDC", cold_wallet=10)
    assert shop.event_names(payment).count("payment.filled") == 1


@pytest.mark.parametrize("trick", ["cancel", "spend the nonce", "pay less", "empty the wallet"])
def test_a_payer_who_undoes_it_pays_nothing_and_wastes_gas_once(world, any_store, trick):
    shop, agent = any_store, agent_with(world, 11)
    payment = shop.create("10")
    signed = agent.sign(offer := offer_of(payment))
    nonce = signed["payload"]["authorization"]["nonce"]
    undoing = {
        "cancel": agent.cancellation(signed),
        "spend the nonce": submission(agent.sign(offer, to=agent.address, nonce=nonce)),
        "pay less": submission(agent.sign(offer, value="1", nonce=nonce)),
        "empty the wallet": submission(agent.sign(offer, to=new_address())),
    }
    with in_flight(world, shop, payment, signed) as waiting:
        world.chain.send(undoing[trick])
    assert verdict(waiting.result())[1] == "transaction_failed"
    now = eventually(
        lambda: (now := shop.read(payment))["deposits"][0]["status"] == "orphaned" and now
    )
    assert now["status"] == "PENDING"
    world.give(agent.address, "USDC", 10)
    assert verdict(present(payment, agent.sign(offer))) == (402, "payer_barred")
    if trick == "cancel":
        assert verdict(present(payment, agent_with(world, 10).sign(offer))) == SETTLED


def test_gas_stays_within_the_caps_and_one_balance_backs_one_authorization(world):
    shop, agent = store_in(world, ("1", "0.01", "0.01")), agent_with(world, 10)
    payments = [shop.create("10") for _ in range(3)]
    offer = offer_of(payments[0])

    def ending(payment, payer):
        return ending_of(world, *hand_in(world, (payment, payer.sign(offer))))

    def set_limits(*usd):
        limits = SignatureLimits(Decimal(1), *usd)
        world.run(lambda unit: set_signature_limits(unit, shop.store_id, limits))

    assert ending(payments[0], agent) == "over_gas_cap"
    set_limits(Decimal(5), Decimal(5))
    with world.not_mining():
        ids = hand_in(world, *[(each, agent.sign(offer)) for each in payments[:2]])
        waits = "SELECT FROM flow WHERE id = ANY(%s) AND note LIKE 'An earlier one%%'"
        eventually(lambda: world.gateway.sql(waits, ids))
    world.chain.mine()
    assert {ending_of(world, each) for each in ids} == {"SUCCESS", "insufficient_funds"}
    assert world.sent_by(shop.gas) == 1

    spent = "SELECT sum(gas_usd) FROM submission WHERE store_id = %s"
    ((set_aside,),) = world.gateway.sql(spent, shop.store_id)
    fee = (1 - world.held_by(shop.gas, "ETH")) * 2000
    world.mining_until(lambda: world.gateway.sql(spent, shop.store_id) == [(fee,)])
    set_limits(set_aside * Decimal("1.1"), set_aside * Decimal("1.1"))
    assert ending(payments[2], agent_with(world, 10)) == "over_daily_gas_cap"


def test_what_changes_before_the_worker_signs_stops_it_and_a_death_anywhere_does_not(world):
    shop, moving, agent = store_in(world), store_in(world), agent_with(world, 1000)
    offer = offer_of(shop.create("10"))

    async def die_at(runtime, flow_id, commits):
        results = []

        async def run(step, flow):
            results.extend(await step.run([flow], None))

        async with HttpClient() as client:
            (machine,) = [m for m in Clearing(runtime, client).machines if m.kind == "signature"]
            found = await runtime.database.run(lambda unit: flows.load(unit, [flow_id]))
            await dies_in(run(machine.steps()["RECEIVED"], found[flow_id]), commits)
        return results

    cancelled, transferred, moved = shop.create("10"), shop.quoted("10"), moving.create("10")
    killed = []
    with world.gateway.killed("worker"):
        for commits in count():
            killed.append(shop.create("10"))
            (flow_id,) = hand_in(world, (killed[-1], agent.sign(offer)))
            result = in_process(world, lambda rt, at=(flow_id, commits): die_at(rt, *at))
            if result:
                break
        # The last ran to its end, and its new state was never stored.
        assert (result, len(killed) > 2) == ([Advance("SUBMITTED")], True)
        pairs = [(each, agent.sign(offer_of(each))) for each in (cancelled, transferred, moved)]
        ids = hand_in(world, *pairs)
        shop.post(shop.path(cancelled, "/cancel"))
        world.give(transferred["quote"]["address"], "USDC", 4)
        seen = "SELECT FROM transfer WHERE payment_id = %s"
        eventually(lambda: world.gateway.sql(seen, transferred["reference_id"]))
        world.replace_wallet(moving)
    endings = [ending_of(world, each) for each in ids]
    assert endings == ["payment_closed", "deposit_confirming", "not_offered"]
    assert verdict(present(transferred, agent.sign(offer_of(transferred)))) == SETTLED
    for payment in (*killed, transferred):
        assert until_paid(world, shop, payment)["filled_amount"] == "10.00"
    world.until_settled(shop, transferred, "SUCCESS", "SUCCESS")
    total = 10 * (len(killed) + 1)
    world.until_booked(shop, "USDC", cold_wallet=total, unswept=0)
    assert world.held_by(agent.address, "USDC") == 1000 - total + 4
    sent = "SELECT FROM sending WHERE store_id = %s AND purpose = 'authorization'"
    assert len(world.gateway.sql(sent, shop.store_id)) == len(killed) + 1


def test_one_that_is_never_mined_lapses_and_frees_the_gas_wallet(world, any_store):
    shop, agent, chain = any_store, agent_with(world, 20), world.chain

    def lapse(flow_id):
        sql = "UPDATE submission SET signed = jsonb_set(signed::jsonb, '{valid_before}', '1')"
        world.gateway.sql(f"{sql} WHERE id = %s", flow_id)

    def waiting():
        pending = chain.rpc("txpool_content")["pending"].get(shop.gas.lower(), {})
        return [tx["input"] for tx in pending.values()]

    payment = shop.create("10")
    signed = agent.sign(offer := offer_of(payment))
    with world.not_mining():
        (flow_id,) = hand_in(world, (payment, signed))
        shop.wait_for_deposits(payment, "seen")
        lapse(flow_id)
        assert ending_of(world, flow_id) == "chain_lapsed"
        shop.wait_for_deposits(payment, "orphaned")
        eventually(lambda: waiting() == ["0x"])
    chain.mine()
    # The checkout signs the same nonce again, so that only one of the two can ever be used.
    nonce = signed["payload"]["authorization"]["nonce"]
    with world.not_mining():
        (flow_id,) = hand_in(world, (payment, signed := agent.sign(offer, 200, nonce=nonce)))
        eventually(waiting)
        # Fees leap, so a stranger's transaction is mined and the gateway's is left behind.
        chain.rpc("anvil_setNextBlockBaseFeePerGas", hex(5 * 10**10))
        chain.send(submission(signed))
        chain.mine()
        assert ending_of(world, flow_id) == "SUCCESS"
        chain.rpc("anvil_setNextBlockBaseFeePerGas", "0x1")
        lapse(flow_id)
        eventually(lambda: waiting() == ["0x"])
    assert len(until_paid(world, shop, payment)["deposits"]) == 1


def test_a_restored_gateway_finds_what_was_signed_since_and_can_refund_it(world, cluster):
    gateway, agent = world.gateway, agent_with(world, 30)
    shop = store_in(world, hot={"ETH": "1", "USDC": "30"})
    known = shop.quoted("10")
    with gateway.killed(*gateway.roles):
        backup = copy_database(cluster, conninfo_to_dict(gateway.database_url)["dbname"])
    for payment in (known, shop.create("20")):
        assert verdict(present(payment, agent.sign(offer_of(payment)))) == SETTLED
    lost = shop.create("7")
    signed = agent_with(world, 7).sign(offer_of(lost))
    with in_flight(world, shop, lost, signed):
        world.chain.send(submission(signed))
    world.chain.mine(3)
    with gateway.killed(*gateway.roles):
        gateway.database_url = gateway.settings["database_url"] = backup
        gateway.save_settings()
        world.run(lambda unit: resume(unit, gateway.catalog, {"evm": 20}, {}, clock.now()))
    assert until_paid(world, shop, known)["deposits"][0]["sender"] == agent.address
    world.until_booked(shop, "USDC", cold_wallet=37, unswept=0)
    assert sorted(each["amount"] for each in shop.items("/unmatched-deposit")) == ["20", "7"]

    world.mining_until(lambda: not gateway.sql("SELECT FROM signer_state WHERE frozen IS NOT NULL"))
    refund = shop.post("/refund", reference_id=known["reference_id"], address=agent.address)
    world.until_state(shop, refund, "SUCCESS")
    assert world.held_by(agent.address, "USDC") == 10
    assert "USDC on dev-a takes them" in tillwatch(gateway.config.parent, "doctor").stdout
    audit = world.audit()
    assert audit.returncode == 0, audit.stdout + audit.stderr
