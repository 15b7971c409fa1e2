"""The steps that reach a customer or an owner, run in this process and cut off at each commit."""

import json
from decimal import Decimal
from itertools import count
from types import SimpleNamespace

import pytest

from gateway.clearing.payouts.hot_wallet import Limits, store_limits
from gateway.core import clock
from gateway.core.errors import NotFound
from gateway.core.validation import convert
from gateway.flows import failures, flows
from gateway.flows.model import Wait
from gateway.flows.retry_policy import StepError
from gateway.flows.runner import Engine, FlowClaim
from gateway.infra.db.database import Database
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import Vault
from gateway.networks.catalog import Catalog
from gateway.payments.records.order_names import order_of
from gateway.payments.service import Payments
from gateway.processes.diagrams import definitions
from gateway.processes.instances import service as instances
from gateway.processes.instances.switch import set_switch
from gateway.processes.mending import moving
from gateway.processes.setup.authority import Actor
from gateway.processes.steps.long_calls import Report, take_report
from gateway.processes.steps.machine import ProcessSteps
from gateway.processes.steps.mailing import TAKEN, UNCONFIRMED
from gateway.stores.accounts import create_account
from gateway.stores.stores import NewStore, create_store
from gateway.stores.team import add_member
from tests.support.crashes.in_process import dies_in
from tests.support.diagrams.bpmn import diagram, form, human, step
from tests.support.gateway import in_a_loop, new_database
from tests.support.outside.mail import MailServer

MAIL = step("a", "mail", to="to", subject="{{ text }}", message="{{ text }}")
LONG_CALL = step("a", "long_call", url="http://127.0.0.1:1")
LINK = human("a", form({"name": "f", "type": "file"}), request="Send it", mailTo="to")


class Service:
    """The other side of a long call."""

    def __init__(self, database):
        self.database, self.calls = database, []

    async def request(self, url, body, headers, **limits):
        token = json.loads(body)["report_url"].rpartition("/")[2]
        self.calls.append((token, headers["idempotency-key"]))
        return SimpleNamespace(status=202, body=b"", complete=True)

    async def report(self, call, status):
        token = self.calls[call][0]
        await self.database.run(lambda unit: take_report(unit, token, Report(status), clock.now()))


class Worker:
    """Has a store of its own, and runs a step only when it is told to."""

    def __init__(self, database, server):
        self.database, self.server = database, server
        given = {"public_url": "http://gateway", "smtp": server.settings}
        settings = convert({**given, "processes": {"mails_per_day": 12}}, Settings)
        payments = Payments(settings, Catalog({}))
        self.service = Service(database)
        steps = ProcessSteps(settings, database, Vault(bytes(32)), self.service, payments, None)
        self._engine = Engine(database, [steps], order_of)

    async def open_store(self, livemode=True):
        async with self.database.unit() as unit:
            now, self.people = clock.now(), {}
            self.store_id = await create_store(unit, NewStore("Tea", livemode), now)
            for role in "owner", "operator", "viewer":
                email = f"{role}@{self.store_id[-8:]}.example"
                self.people[role] = Actor(await create_account(unit, email, "x", now), email)
                await add_member(unit, self.store_id, self.people[role].id, role)
            await set_switch(unit, self.store_id, True, now)
            await store_limits(unit, self.store_id, Limits(Decimal(100), Decimal(10)), now)
        return self

    async def start(self, element, publisher="owner", starter="operator", **variables):
        store_id, xml = self.store_id, diagram("start -> a -> end", element)
        variables = {"to": "ann@example.com", "text": "Hello"} | variables
        async with self.database.unit() as unit:
            draft = await definitions.create_definition(unit, store_id, xml, now := clock.now())
            await definitions.publish(unit, store_id, draft.id, self.people[publisher], None, now)
            made = await instances.start(
                unit, store_id, draft.id, variables, self.people[starter], now
            )
        return await self.value("SELECT id FROM process_task WHERE instance_id = %(id)s", id=made)

    async def attempt(self, task_id):
        """The state that the step comes to, or the name of its failure."""
        flow = (await self.database.run(lambda unit: flows.load(unit, [task_id])))[task_id]
        result = (await self._engine.perform(FlowClaim(task_id, 0, False, flow))).result
        return "waits" if isinstance(result, Wait) else getattr(result, "state", 0) or result.name

    async def retry_from_review(self, task_id):
        async with self.database.unit() as unit:
            flow = (await flows.load(unit, [task_id]))[task_id]
            doubt = StepError("mail_unconfirmed", UNCONFIRMED)
            await failures.send_to_review(unit, flow, doubt, 1, clock.now(), order_of)
            (entry,) = (await failures.unresolved(unit, [task_id])).values()
            await failures.retry(unit, self.store_id, entry.id, "A person")

    async def value(self, sql, **values):
        return (await self.database.run(lambda unit: unit.column(object, sql, **values)))[0]


@pytest.fixture(scope="module")
def with_worker(cluster):
    url = new_database(cluster)

    async def run(work):
        server.mails.clear()
        async with Database(url) as database:
            await work(await Worker(database, server).open_store())

    with MailServer() as server:
        yield lambda work: in_a_loop(run(work))


@pytest.mark.parametrize(
    ("element", "effects"),
    [
        (step("a", "create_payment", amount="5"), "payment WHERE true"),
        (step("a", "raise_limit", dailyLimit="500", reason="x"), "event WHERE type ~ 'notice'"),
    ],
    ids=["payment", "limit"],
)
def test_an_effect_in_the_database_happens_once_and_only_for_who_may(with_worker, element, effects):
    async def work(worker):
        for deaths in count():
            task_id = await worker.start(element)
            has_died = await dies_in(worker.attempt(task_id), deaths)
            assert await worker.attempt(task_id) == "SUCCESS"
            if not has_died:
                break
        assert await worker.attempt(await worker.start(element, starter="viewer")) == "forbidden"
        sql = f"SELECT count(*) FROM {effects} AND store_id = %(id)s"
        assert await worker.value(sql, id=worker.store_id) == deaths + 1 == 3

    with_worker(work)


@pytest.mark.parametrize("element", [MAIL, LINK], ids=["step", "link"])
def test_a_mail_goes_once_or_is_in_doubt_until_a_person_retries_it(with_worker, element):
    async def work(worker):
        endings, mails = set(), worker.server.mails
        for deaths in count():
            mails.clear()
            task_id = await worker.start(element, to=f"ann{deaths}@example.com")
            if not await dies_in(worker.attempt(task_id), deaths):
                break
            ending = await worker.attempt(task_id), len(mails)
            assert (await worker.attempt(task_id), len(mails)) == ending
            endings.add(ending)
            await worker.retry_from_review(task_id)
            assert await worker.attempt(task_id) == "SUCCESS"
            assert len({(each["Message-ID"], each.get_content()) for each in mails}) == 1
        assert endings == {("SUCCESS", 1), ("mail_unconfirmed", 0), ("mail_unconfirmed", 1)}

    with_worker(work)


def test_a_mail_that_went_as_its_instance_failed_is_not_in_doubt_after_a_retry(with_worker):
    async def work(worker):
        task_id = await worker.start(MAIL)
        sql = "UPDATE process_task SET mailed_at_retry = %(mark)s WHERE id = %(id)s RETURNING id"
        await worker.value(sql, id=task_id, mark=TAKEN)
        assert (await worker.attempt(task_id), worker.server.mails) == ("SUCCESS", [])

    with_worker(work)


def test_a_long_call_is_one_piece_of_work_until_it_has_failed_and_is_retried(with_worker):
    async def work(worker):
        service = worker.service
        for deaths in count():
            service.calls.clear()
            task_id = await worker.start(LONG_CALL)
            has_died = await dies_in(worker.attempt(task_id), deaths)
            assert await worker.attempt(task_id) == "waits"
            await service.report(0, "done")
            await dies_in(worker.attempt(task_id), deaths % 2)
            assert (await worker.attempt(task_id), len(set(service.calls))) == ("SUCCESS", 1)
            if not has_died:
                break

        service.calls.clear()
        await worker.attempt(task_id := await worker.start(LONG_CALL))
        await service.report(0, "failed")
        assert await worker.attempt(task_id) == await worker.attempt(task_id) == "failed"
        await worker.retry_from_review(task_id)
        assert await worker.attempt(task_id) == "waits"
        assert set(service.calls[0]).isdisjoint(service.calls[1])
        with pytest.raises(NotFound):
            await service.report(0, "failed")
        await service.report(1, "done")
        assert await worker.attempt(task_id) == "SUCCESS"

    with_worker(work)


def test_mail_is_no_relay_and_no_text_gets_into_its_headers(with_worker):
    async def work(worker):
        async def mail(**given):
            return await worker.attempt(await worker.start(MAIL, **given))

        mails = worker.server.mails
        for to in "a@example.com, b@example.com", "a@example.com\r\nBcc: b@example.com", 7:
            assert await mail(to=to) == "invalid_request"
        assert await mail(publisher="operator") == await mail(starter="viewer") == "forbidden"
        assert mails == []

        await mail(text="Hi\r\nBcc: b@example.com =?utf-8?q?=0D=0AX:_y?= https://other.example")
        (sent,) = mails
        assert sent["Subject"] == "Hi Bcc: b@example.com = ?utf-8?q?=0D=0AX:_y?= [link removed]"
        assert (sent["To"], sent["Bcc"], sent["X"]) == ("ann@example.com", None, None)
        assert sent.get_content().splitlines()[-1] == "Tea"

        worker.server.is_full, task_id = True, await worker.start(MAIL)
        assert await worker.attempt(task_id) == "mail_refused"
        worker.server.is_full = False
        assert await worker.attempt(task_id) == "SUCCESS"
        for names, allowed in ([f"ann+{n}" for n in range(9)], 8), ("abc", 2):
            endings = [await mail(to=f"{name}@example.com") for name in names]
            assert endings == [*allowed * ["SUCCESS"], "too_many_mails"]

        mails.clear()
        await worker.open_store(livemode=False)
        await mail(), await mail(to=(member := worker.people["viewer"].name), publisher="operator")
        assert [each["To"] for each in mails] == [member]

    with_worker(work)


def test_a_move_that_is_cut_off_leaves_each_instance_whole_and_can_be_made_again(
    with_worker, monkeypatch
):
    monkeypatch.setattr(moving, "BATCH", 1)

    async def work(worker):
        store_id, owner, run = worker.store_id, worker.people["owner"], worker.database.run
        mistyped = step("a", "create_payment", amount="amout")

        async def fail_two_and_mend_the_diagram(unit):
            now, xml = clock.now(), diagram("start -> a -> end", mistyped)
            process = await definitions.create_definition(unit, store_id, xml, now)
            await definitions.publish(unit, store_id, process.id, owner, None, now)
            for _ in range(2):
                await instances.start(unit, store_id, process.id, {"amount": 5}, owner, now)
            xml = xml.replace("amout", "amount")
            await definitions.save_draft(unit, store_id, process.id, xml, None, now)
            return (await definitions.publish(unit, store_id, process.id, owner, None, now)).id

        async def move(process_id):
            async with worker.database.unit() as unit:
                job = moving.Moving(unit, store_id, process_id, clock.now(), with_failed=True)
                await job.move(owner)

        for deaths in count():
            process_id = await run(fail_two_and_mend_the_diagram)
            has_died = await dies_in(move(process_id), deaths)
            await move(process_id)
            sql = """
                SELECT array_agg(coalesce(element, left(note, 5)) ORDER BY instance_id, number)
                FROM process_visit WHERE definition_id = %(id)s AND outcome IS NULL
            """
            assert await worker.value(sql, id=process_id) == 2 * ["Moved", "a"]
            if not has_died:
                break
        assert deaths >= 4

    with_worker(work)
