"""No resend, double click, reload or Back does anything twice."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gateway.infra.secrets import Vault
from tests.support.dashboard import (
    PASSWORD,
    Person,
    add_person,
    asks_to_confirm,
    facts_in,
    secret_in,
    text_of,
)
from tests.support.shop import pay_and_confirm
from tests.support.waiting import eventually

NEW_KEY = {"name": "Till", "scope": "read", "password": PASSWORD}


@pytest.fixture
def owner(gateway, shop):
    return add_person(gateway, shop)


def key_in(page):
    return re.findall(r'name="once" value="(\w+)"', page.text)[-1]


def test_a_form_sent_many_times_at_once_is_carried_out_once(shop, owner):
    key = key_in(owner.get("~/payments/new"))
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: owner.send("~/payments/new", amount=7, once=key), "abcd"))
    (payment,) = shop.items("/payment")
    assert all(payment["reference_id"] in each.headers["location"] for each in replies)
    told = ["nothing was done a second time" in text_of(owner.follow(each)) for each in replies]
    assert sorted(told) == [False, True, True, True]

    changed = owner.post("~/payments/new", amount=8, once=key)
    assert changed.status_code == 409
    assert "sent before, with other values" in text_of(changed)
    assert 'value="8"' in changed.text
    assert len(shop.items("/payment")) == 1
    owner.submit("~/payments/new", amount=8, once=key_in(changed))
    assert [each["amount"] for each in shop.items("/payment")] == ["8.00", "7.00"]
    assert owner.send("~/payments/new", amount=9, once="").status_code == 403


def test_a_refused_form_can_be_reloaded_and_keeps_its_key(shop, owner):
    refused = owner.post("~/payments/new", amount="seven", description="Tea")
    again = owner.http.get(refused.url)
    assert (again.status_code, key_in(again)) == (400, key_in(refused))
    assert 'value="Tea"' in again.text
    owner.submit("~/payments/new", amount=7, once=key_in(again))
    back = owner.http.get(refused.url)
    assert "has been sent and carried out since" in text_of(back)
    assert "Tea" not in back.text


def test_a_secret_is_shown_to_one_sign_in_for_a_while_and_never_stored(gateway, shop, owner):
    shown = owner.post("~/settings/keys", once="k", **NEW_KEY)
    secret = secret_in(shown)
    assert secret not in str(shown.url)
    assert secret_in(owner.http.get(shown.url)) == secret
    assert secret_in(owner.post("~/settings/keys", once="k", **NEW_KEY)) == secret
    assert owner.read("~/settings/audit").count("Created the API key Till") == 1

    elsewhere = Person(gateway, shop.store_id, owner.email)
    elsewhere.sign_in()
    assert secret not in elsewhere.http.get(shown.url).text
    vault = Vault(bytes.fromhex(gateway.settings["secret_key"]))
    kept = gateway.sql("SELECT sealed_body FROM idempotent_answer WHERE store_id = 'dashboard'")
    assert kept
    assert not any(secret.encode() in vault.unseal(body, "dashboard") for (body,) in kept)

    gateway.sql(
        """
        UPDATE idempotent_answer SET expires_at = expires_at - interval '10 minutes'
        WHERE store_id = 'dashboard'
        """
    )
    late = owner.post("~/settings/keys", once="k", **NEW_KEY)
    assert secret not in late.text
    assert "no longer shown" in text_of(late)


def test_a_confirmation_holds_only_for_the_facts_that_it_showed(gateway, shop, owner):
    ((key_id,),) = gateway.sql("SELECT id FROM api_key WHERE store_id = %s", shop.store_id)

    def is_revoked():
        return gateway.sql("SELECT revoked_at FROM api_key WHERE id = %s", key_id) != [(None,)]

    asked = owner.post(f"~/settings/keys/{key_id}/revoke")
    assert asks_to_confirm(owner.http.get(asked.url))
    assert asks_to_confirm(owner.post(f"~/settings/keys/{key_id}/revoke", confirmed="yes"))
    gateway.sql("UPDATE api_key SET name = 'Renamed' WHERE id = %s", key_id)
    asked_again = owner.confirm(asked)
    assert asked_again.status_code == 409
    assert "has changed since you saw it" in text_of(asked_again)
    assert facts_in(asked_again)["Name"] == "Renamed"
    assert not is_revoked()

    assert owner.confirm(asked_again).status_code == 303
    assert is_revoked()
    for page in (asked, asked_again):
        assert "repeat" in owner.confirm(page).headers["location"]
        assert not asks_to_confirm(owner.http.get(page.url))


@pytest.mark.parametrize("path", ["/payout", "/refund"])
def test_the_api_moves_no_money_without_a_key(shop, path):
    for headers in ({}, {"Idempotency-Key": ""}):
        url, bearer = shop.http.base_url.join(path[1:]), shop.http.headers["Authorization"]
        reply = httpx.post(url, headers={"Authorization": bearer, **headers}, trust_env=False)
        assert (reply.status_code, reply.json()["code"]) == (400, "idempotency_key_required")
    described = shop.get("/openapi.json")["paths"][f"/api/v1{path}"]["post"]["parameters"]
    assert [(each["name"], each["required"]) for each in described] == [("Idempotency-Key", True)]


def test_a_repeated_sweep_request_asks_for_nothing_more(gateway, shop, chain):
    def sweep():
        key = {"Idempotency-Key": "monday"}
        return shop.http.post("/sweep", json={"network": "dev-a"}, headers=key).json()

    first, payment = sweep(), shop.quoted("1")
    pay_and_confirm(chain, payment, "1")
    requested = "SELECT is_requested FROM holding WHERE store_id = %s"
    eventually(lambda: gateway.sql(requested, shop.store_id))
    assert sweep() == first
    assert gateway.sql(requested, shop.store_id) == [(False,)]
