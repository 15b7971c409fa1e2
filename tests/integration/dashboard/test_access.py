"""Who gets what: sign-in, roles, scopes and the walls between stores."""

import re
from decimal import Decimal

import httpx
import pyotp
import pytest

from gateway.clearing.payouts.hot_wallet import Limits, store_limits
from gateway.core import clock
from gateway.demo.dev_chain import DevChain
from gateway.flows import failures, flows
from gateway.flows.retry_policy import StepError
from gateway.infra.host.settings import Settings
from gateway.infra.installation.secrets import Vault
from gateway.payments.records.order_names import order_of
from gateway.stores.accounts import find_account
from gateway.stores.store_settings import set_screening
from gateway.stores.stores import ScreeningPolicy
from gateway.stores.team import ROLES, reaches
from gateway.stores.two_step import check_code
from gateway.web.api.routes import OPERATIONS
from gateway.web.app import create_app
from gateway.web.btcpay import routes as btcpay
from gateway.web.common.services import Services
from gateway.web.dashboard.routes import PAGES, full_path
from tests.support.commands import tillwatch
from tests.support.dashboard import PASSWORD, Person, add_person, secret_in, text_of
from tests.support.diagrams.processes import one_of_each, switch_on
from tests.support.gateway import in_database
from tests.support.outside.btcpay_plugin import Plugin
from tests.support.shop import Shop, pay_and_confirm
from tests.support.waiting import eventually

# All that a stranger may reach. A new route fails the walk until it is guarded or listed here.
PUBLIC = ("/pay/", "/link/", "/refund/", "/brand/", "/static/", "/docs", "/api/v1/openapi.json")
PUBLIC += ("/btcpay/i/", "/btcpay/modal/", "/btcpay/pull-payments/", "/btcpay/api-keys/authorize")
PUBLIC += ("/hand-in/", "/call-report/")
PUBLIC_PAGES = {"/sign-in", "/join/{id}"}


@pytest.fixture
def owner(gateway, shop):
    return add_person(gateway, shop)


def key_with(gateway, owner, scope):
    return Shop(
        gateway.url,
        secret_in(owner.submit("~/settings/keys", name=scope, scope=scope, password=PASSWORD)),
    )


def every_route():
    unused = dict.fromkeys(Services.__dataclass_fields__)
    app = create_app(Services(**{**unused, "settings": Settings(public_url="http://gateway")}))
    return {
        (method, re.sub(r"{[^}]*}", "{}", route.path))
        for route in app.routes
        for method in route.methods - {"OPTIONS"}
    }


def stored_state(gateway, shop):
    tables = (
        "store wallet api_key endpoint membership invitation follow_up payment_link audit_entry"
        " provider payout payout_limit payee failure refund_request"
        " process_definition process_instance process_task process_team listed_address"
        " decision experiment evaluation case_file process_file process_link"
    )
    rows = "SELECT row::text FROM {} AS row WHERE position(%s IN row::text) > 0 ORDER BY 1"
    return [gateway.sql(rows.format(name), shop.store_id) for name in tables.split()]


def money_objects(gateway, shop, paid):
    """They wait for a claim, an approval and a review, so none of them moves."""
    limits = Limits(Decimal(100), Decimal(0))
    in_database(
        gateway.database_url, lambda unit: store_limits(unit, shop.store_id, limits, clock.now())
    )
    for asset in ("ETH", "USDC"):
        gateway.sql(
            """
            INSERT INTO ledger_entry (
                id, subject, turn, store_id, kind, network, asset, amount, credit, debit, currency,
                occurred_at, created_at
            ) VALUES (
                %s, %s, 1, %s, 'funding', 'dev-a', %s, 9, 'funding', 'hot_wallet', 'USD',
                now(), now()
            )
            """,
            *2 * [f"led_{shop.store_id}{asset}"],
            shop.store_id,
            asset,
        )
    payee = {"network": "dev-a", "address": DevChain.wallet}
    refund = shop.post("/refund", reference_id=paid["reference_id"])
    payout = shop.post("/payout", asset="USDC", amount="1", **payee)

    async def fail(unit):
        (flow,) = (await flows.load(unit, [payout["id"]])).values()
        await failures.send_to_review(
            unit, flow, StepError("test", "private-order"), 1, clock.now(), order_of
        )

    in_database(gateway.database_url, fail)
    add_person(gateway, shop).submit("~/settings/payees", name="x", password=PASSWORD, **payee)
    ids = "SELECT failure.id, payee.id FROM failure JOIN payee USING (store_id) WHERE store_id = %s"
    ((failure_id, payee_id),) = gateway.sql(ids, shop.store_id)
    return {
        ("refund",): refund["id"],
        ("payout", "payouts"): payout["id"],
        ("failures",): failure_id,
        ("payees",): payee_id,
    }


def held_screening(gateway, shop):
    policy = ScreeningPolicy("unknown")
    in_database(gateway.database_url, lambda unit: set_screening(unit, shop.store_id, policy))
    return shop.post(shop.path(shop.create(), "/simulate"), outcome="paid")["screening"]["id"]


def test_no_route_gives_anything_to_a_stranger_another_store_or_a_weaker_role(
    gateway, shop, receiver, owner, chain
):
    paid = shop.quoted("1", invoice_id="private-order")
    pay_and_confirm(chain, paid, "2")
    shop.wait_for(paid, "OVER_FILLED")
    owner.submit("~/settings/team", email="new@example.com", role="viewer", password=PASSWORD)
    people = {role: add_person(gateway, shop, role) for role in ("viewer", "operator")}

    def first_id(table, column="id"):
        return gateway.sql(f"SELECT {column} FROM {table} WHERE store_id = %s", shop.store_id)[0][0]

    objects = {
        ("payment", "payments"): shop.create()["reference_id"],
        ("follow-up", "follow-ups"): first_id("follow_up"),
        ("unmatched-deposit",): shop.read(paid)["deposits"][0]["id"],
        ("delivery", "deliveries"): first_id("delivery"),
        ("webhook-endpoint", "webhooks"): receiver.endpoint_id,
        ("payment-link", "links"): shop.post("/payment-link", title="Tips")["id"],
        ("transaction-check",): shop.post("/transaction-check", network="dev-a", tx_hash=64 * "a")[
            "id"
        ],
        ("refund-requests",): Plugin(gateway, shop).call("POST", "~/pull-payments", {"amount": 1})[
            "id"
        ],
        ("keys",): first_id("api_key"),
        ("screenings",): held_screening(gateway, shop),
        **money_objects(gateway, shop, paid),
        ("team",): first_id("membership", "account_id"),
        ("invitations",): first_id("invitation"),
        ("sign-ins",): gateway.sql("SELECT max(id) FROM sign_in")[0][0],
        **one_of_each(gateway, switch_on(gateway, shop), owner),
    }
    # Last, as the list's own paths have this word too.
    objects["screening",] = objects["screenings",]

    def filled(path, store_id=shop.store_id):
        path = path.replace("{store}", store_id)
        found = [each for names, each in objects.items() if set(names) & set(path.split("/"))]
        return re.sub("{.*}", found[0], path) if "{" in path else path

    other_shop = switch_on(gateway, gateway.add_store({}))
    outsider, nobody = add_person(gateway, other_shop), Person(gateway)
    reader, till = key_with(gateway, owner, "read"), key_with(gateway, owner, "payments")
    before, walked = stored_state(gateway, shop), set()

    # Good enough for every form, so that a refusal can only be about access.
    form = {"password": PASSWORD, "reason": "x", "role": "viewer", "url": receiver.url}
    form |= {"network": "dev-a", "tx_hash": 64 * "a", "verdict": "clear"}
    for page in PAGES:
        walked.add((page.method, f"/dashboard{full_path(page)}"))
        if page.access == "anyone":
            assert page.path in PUBLIC_PAGES
            continue

        def ask(person, store_id=shop.store_id, page=page):
            url = f"{gateway.url}/dashboard{filled(full_path(page), store_id)}"
            return person.post(url, **form) if page.method == "POST" else person.get(url)

        assert ask(nobody).headers["location"].startswith("/dashboard/sign-in"), page.path
        if page.access in ROLES:
            assert ask(outsider).status_code == 404, page.path
            for role, person in people.items():
                if not reaches(role, page.access):
                    assert ask(person).status_code == 403, page.path
            assert page.method == "GET" or page.access != "viewer"
        if "{id}" in page.path:
            assert ask(outsider, other_shop.store_id).status_code == 404, page.path
        elif page.access in ROLES and page.method == "GET":
            assert "private-order" not in ask(outsider, other_shop.store_id).text

    bodies = {
        "clear": {"note": "x"},
        "refuse": {"note": "x"},
        "quote": {"network": "dev-a", "asset": "ETH"},
        "accept": {"note": "x"},
        "close": {"note": "x"},
        "attach": {"name": "a", "content": "eA=="},
        "draft": {"xml": "x"},
        "correct": {"variables": {"x": 1}, "reason": "x"},
        "skip": {"step": "x", "reason": "x"},
        "instance/{id}/move": {},
        "process/{id}/move": {},
        "delegate": {"to": "x"},
        "reject": {"reason": "x"},
        "decision/{id}": {"xml": "x"},
        "outcome": {"outcome": "x"},
        "adopt": {"variant": "A"},
        "note": {"note": "x"},
        "link": {"reference_id": "x"},
        "unlink": {"reference_id": "x"},
        "case/{id}/task": {"name": "x"},
        "move": {"note": "x"},
        "simulate": {"outcome": "paid"},
        "follow-up/accept": {"note": "x", "follow_ups": [{"id": filled("/follow-up/{id}")[11:]}]},
        "follow-up/close": {"note": "x", "follow_ups": [{"id": filled("/follow-up/{id}")[11:]}]},
        "milestone": {"name": "x"},
        "unmatched-deposit/{id}/assign": {"reference_id": paid["reference_id"]},
        "unmatched-deposit/{id}/dismiss": {},
        "case/{id}/resolve": {"resolution": "x"},
    }
    for operation in OPERATIONS:
        walked.add((operation.method, f"/api/v1{operation.path}"))
        _, resource, *rest = operation.path.split("/")
        call = operation.method, filled(operation.path)
        body = bodies.get(operation.path[1:], bodies.get(rest[-1])) if rest else None
        body = body if operation.input else None
        assert (
            Shop(gateway.url, "tw_test_unknown").http.request(*call, json=body).status_code == 401
        )
        assert owner.http.request(call[0], f"{gateway.url}/api/v1{call[1]}").status_code == 401
        if operation.method != "GET":
            assert reader.http.request(*call, json=body).status_code == 403
        if resource not in ("payment", "event", "network"):
            assert till.http.request(*call, json=body).status_code == 403
        if rest and rest != ["import"]:
            assert other_shop.http.request(*call, json=body).status_code == 404
        elif operation.method == "GET" and resource != "network":
            assert other_shop.items(call[1]) == []
    assert other_shop.items("/event", reference_id=paid["reference_id"]) == []
    waiting = owner.read("~/to-do")
    assert "1 USDC · Needs approval" in waiting
    assert "private-order Urgent" in waiting
    assert "private-order" not in outsider.read("~/to-do")
    assert "private-order" not in outsider.read("~/payments", q=paid["quote"]["address"])

    for method, path in (("POST", "/payment"), ("GET", "/payment/reference/{id}")):
        walked.add((method, f"/coldtill/api/v1{path}"))
        url = f"{gateway.url}/coldtill/api/v1{filled(path)}"
        refused = {
            "": 401,
            (reader if method == "POST" else other_shop).api_key: 403 if method == "POST" else 404,
        }
        for key, status in refused.items():
            assert nobody.http.request(method, url, headers={"API-Key": key}).status_code == status

    walked.add(("POST", "/provider-webhook/{id}"))
    url, key = f"{gateway.url}/provider-webhook/{objects['refund',]}", f"Bearer {shop.api_key}"
    assert nobody.http.post(url, headers={"Authorization": key}).status_code == 401

    # They have a walk of their own, in test_btcpay.py.
    walked |= {(each.method, f"/btcpay/api/v1{each.path}") for each in btcpay.OPERATIONS}

    assert stored_state(gateway, shop) == before
    walked = {(method, re.sub(r"{[^}]*}", "{}", path)) for method, path in walked}
    assert {path for _, path in every_route() - walked if not path.startswith(PUBLIC)} == {"/"}


def test_only_those_who_may_change_an_endpoint_see_the_secrets_in_its_url(
    gateway, shop, receiver, owner
):
    url = receiver.url.replace("://", "://shop:hunter22@") + "?token=s3cret-token"
    path = f"/webhook-endpoint/{receiver.endpoint_id}"
    assert shop.http.patch(path, json={"url": url}).json()["url"].endswith("?token=s3cret-token")
    owner.submit(f"~/webhooks/{receiver.endpoint_id}/url", url=url)
    payment = shop.create()
    delivery = eventually(lambda: next((d for d in shop.items("/delivery") if d["attempts"]), None))

    viewer, reader = add_person(gateway, shop, "viewer"), key_with(gateway, owner, "read")
    pages = ["webhooks", "deliveries", f"deliveries/{delivery['id']}"]
    seen = [
        viewer.get(f"~/{page}").text for page in [*pages, f"payments/{payment['reference_id']}"]
    ]
    seen += [reader.http.get(each).text for each in (path, "/webhook-endpoint", "/delivery")]
    seen.append(owner.read("~/settings/audit"))
    assert all("?token=***" in text for text in seen)
    assert not re.search("s3cret|hunter22", " ".join([*seen, gateway.log]))
    assert "?token=s3cret-token" in owner.read("~/webhooks")
    assert "hunter22" not in owner.read("~/webhooks")
    assert shop.http.patch(path, json={"url": reader.get(path)["url"]}).status_code == 400


def test_a_form_needs_this_sign_ins_token_and_this_site(gateway, shop, owner):
    other = add_person(gateway, shop)
    assert owner.post("~/payments/new", amount="1", csrf="").status_code == 403
    assert owner.post("~/payments/new", amount="1", csrf=other.csrf).status_code == 403
    owner.http.headers["Sec-Fetch-Site"] = "same-site"
    assert owner.post("~/payments/new", amount="1").status_code == 403
    assert owner.sign_in().status_code == 403
    assert shop.items("/payment") == []


def test_signing_in_leads_back_to_the_page_asked_for_and_nowhere_else(gateway, shop):
    person = add_person(gateway, shop, signed_in=False)
    wanted = f"/{shop.store_id}/payments"
    assert httpx.URL(person.get(wanted).headers["location"]).params["next"] == wanted
    signed_in = person.sign_in(f" {PASSWORD}\n", next=wanted)
    assert signed_in.headers["location"] == f"/dashboard{wanted}"
    assert re.search("HttpOnly.*SameSite=lax", signed_in.headers["set-cookie"])
    assert person.sign_in(next="//elsewhere.example").headers["location"] == "/dashboard"


def test_guessing_is_throttled_without_locking_the_real_person_out(gateway, shop):
    person = add_person(gateway, shop, signed_in=False)
    guesser = Person(gateway, email=person.email)
    assert [guesser.sign_in("wrong").status_code for _ in range(10)] == 10 * [401]
    assert guesser.sign_in(PASSWORD).status_code == 429
    assert person.sign_in().status_code == 303
    assert "Gave a wrong password" in person.read("/account")


def turn_on_two_step(person):
    secret = re.search(r'name="secret" value="(\w+)"', person.get("/account/two-step").text)[1]
    totp = pyotp.TOTP(secret)
    wrong = person.post("/account/two-step", secret=secret, code="abc", password=PASSWORD)
    assert wrong.status_code == 401
    assert secret in wrong.text
    reply = person.submit("/account/two-step", secret=secret, code=totp.now(), password=PASSWORD)
    return totp, secret_in(reply).split()


def test_with_two_steps_a_password_gets_nothing_and_each_code_works_once(gateway, shop, owner):
    earlier = Person(gateway, shop.store_id, owner.email)
    earlier.sign_in()
    totp, recovery_codes = turn_on_two_step(owner)
    assert earlier.get("~").status_code == 303
    ((sealed, step),) = gateway.sql(
        "SELECT sealed_totp_secret, last_totp_step FROM account WHERE email = %s", owner.email
    )
    assert totp.secret not in sealed

    ((account_id,),) = gateway.sql("SELECT id FROM account WHERE email = %s", owner.email)
    for _ in range(5):
        Person(gateway, email=account_id).sign_in()

    next_code = totp.generate_otp(step + 1)
    for code, works in [
        (totp.generate_otp(step), False),
        (f"{next_code[:3]} {next_code[3:]}", True),
        (next_code, False),
        (recovery_codes[0].upper(), True),
        (recovery_codes[0], False),
    ]:
        person = Person(gateway, shop.store_id, owner.email)
        person.sign_in()
        assert person.get("~/payments").status_code == person.get("/account").status_code == 303
        person.post("/code", code=code)
        assert (person.get("~/payments").status_code == 200) == works
    assert "You have 9 recovery codes left" in owner.read("/account")

    assert [person.post("/code", code="000000").status_code for _ in range(5)] == [*4 * [401], 429]


def test_a_right_password_is_no_guess_even_if_its_form_is_refused(owner):
    form = {"password": PASSWORD, "new_password": "one new password", "repeated": "another"}
    assert [owner.post("/account/password", **form).status_code for _ in range(11)] == 11 * [400]


def test_a_right_code_is_spent_and_is_no_guess_even_if_its_form_is_refused(gateway, owner):
    _, (code, *_) = turn_on_two_step(owner)
    vault = Vault(bytes.fromhex(gateway.settings["secret_key"]))

    async def check_and_refuse(unit):
        account = await find_account(unit, owner.email)
        await check_code(unit, vault, account, code, "here", clock.now())
        await unit.discard()

    in_database(gateway.database_url, check_and_refuse)
    assert "You have 9 recovery codes left" in owner.read("/account")
    assert not gateway.sql("SELECT FROM guess WHERE address = 'here'")


def test_the_command_line_is_the_way_back_in(gateway, shop, owner):
    turn_on_two_step(owner)
    finished = tillwatch(
        gateway.config.parent, "reset-password", owner.email.upper(), "--no-two-step"
    )
    assert owner.get("~").status_code == 303
    assert owner.sign_in().status_code == 401
    owner.sign_in(finished.stdout.split()[-1])
    assert "The command line Reset the password" in owner.read("/account")


def test_a_sign_in_ends_when_it_is_revoked_or_the_password_changes(gateway, shop, owner):
    phone, laptop = (Person(gateway, shop.store_id, owner.email) for _ in range(2))
    phone.sign_in()
    owner.submit(
        re.search(r'action="/dashboard(/account/sign-ins/\w+/end)', owner.get("/account").text)[1]
    )
    assert phone.get("~").status_code == 303

    laptop.sign_in()
    new = {"new_password": "a new long password", "repeated": "a new long password"}
    assert owner.post("/account/password", password="wrong", **new).status_code == 400
    owner.submit("/account/password", password=PASSWORD, **new)
    assert (laptop.get("~").status_code, owner.get("~").status_code) == (303, 200)

    cookies = dict(owner.http.cookies)
    owner.submit("/sign-out")
    owner.http.cookies.update(cookies)
    assert owner.get("~").status_code == 303


def invite(owner, email, role):
    link = secret_in(owner.submit("~/settings/team", email=email, role=role, password=PASSWORD))
    return link.partition("/dashboard")[2]


def test_an_invitation_works_once_and_a_role_changes_at_once(gateway, shop, owner):
    person = Person(gateway, shop.store_id, f"new-{owner.email}")
    link = invite(owner, f" {person.email.upper()}", "operator")
    person.submit(link, password=PASSWORD, repeated=PASSWORD)
    assert person.post(link, password=PASSWORD, repeated=PASSWORD).status_code == 404
    person.sign_in()
    person.submit("~/payments/new", amount="1")

    def path_of(member):
        ((account_id,),) = gateway.sql("SELECT id FROM account WHERE email = %s", member.email)
        return f"~/settings/team/{account_id}"

    owner.submit(f"{path_of(person)}/role", role="viewer", password=PASSWORD)
    assert person.post("~/payments/new", amount="1").status_code == 403
    assert "needs an owner" in text_of(owner.post(f"{path_of(owner)}/remove", password=PASSWORD))
    assert owner.agree(f"{path_of(person)}/remove").status_code == 400
    owner.submit(f"{path_of(person)}/remove", password=PASSWORD)
    assert f"Removed {person.email}" in owner.read("~/alerts")
    assert {page for _, page in shop.alerts("team_changed")} == {"/settings/team"}
    assert person.get("~").status_code == 404
    log = owner.read("~/settings/audit")
    assert all(
        words in log for words in ("Joined as operator", "from operator to viewer", "Removed new-")
    )


@pytest.mark.parametrize("email", [".@x", "a..b@x.y", "josé@example.com", "=?utf-8?q?a?=@x.y"])
def test_an_address_that_would_break_the_teams_mail_is_refused(owner, email):
    assert (
        owner.post("~/settings/team", email=email, role="viewer", password=PASSWORD).status_code
        == 400
    )


def test_an_invitation_cannot_take_over_an_existing_account(gateway, owner):
    victim = add_person(gateway, gateway.add_store({}))
    link = invite(owner, victim.email, "viewer")
    assert f"{victim.email} Invited as viewer" in owner.read("~/settings/team")
    chosen = {"password": "the inviter's choice", "repeated": "the inviter's choice"}
    assert owner.post(link, **chosen).status_code == 401
    victim.submit(link, password=PASSWORD)
    assert victim.get(f"/{owner.store_id}").status_code == 200


def test_a_key_is_shown_once_does_its_job_and_stops_when_revoked(gateway, owner):
    till = key_with(gateway, owner, "payments")
    till.create()
    listing = owner.get("~/settings/keys").text
    assert till.api_key not in listing
    owner.submit(re.search(r'action="/dashboard([^"]+/revoke)', listing)[1])
    eventually(lambda: till.http.get("/payment").status_code == 401)
