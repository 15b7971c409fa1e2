"""The payments that would pay a replaced wallet are cancelled, sooner or later."""

from decimal import Decimal

from gateway.core import clock
from gateway.stores.audit import COMMAND_LINE
from gateway.stores.stores import load_store
from gateway.stores.wallets import WalletChoice, change_wallet
from tests.support.commands import tillwatch
from tests.support.dashboard import add_person
from tests.support.gateway import in_database
from tests.support.waiting import eventually

NEW_WALLET = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"


def replacing(shop, wallet=NEW_WALLET):
    return ["wallet", "dev-a", wallet, "--store", shop.store_id]


def marks(gateway, shop):
    sql = "SELECT cancel_payments_at FROM wallet WHERE store_id = %s"
    return [moment for (moment,) in gateway.sql(sql, shop.store_id) if moment]


def hurry(gateway, shop):
    sql = "UPDATE wallet SET cancel_payments_at = cancel_payments_at - interval '1 hour'"
    gateway.sql(f"{sql} WHERE store_id = %s", shop.store_id)


def with_too_little_on_its_way(shop, chain):
    payment = shop.quoted("100")
    chain.pay(payment["quote"]["address"], payment["quote"]["asset"], Decimal("0.02"))
    shop.wait_for_deposits(payment, "confirming")
    return payment


def test_one_that_has_to_wait_is_reported_and_cancelled_once_it_can_be(gateway, shop, chain):
    unpaid, waiting = shop.quoted(), with_too_little_on_its_way(shop, chain)
    said = tillwatch(gateway.config.parent, *replacing(shop)).stdout
    assert "Cancelled 1 open" in said
    assert "Left 1 open" in said
    assert [shop.read(each)["status"] for each in (unpaid, waiting)] == ["CANCELLED", "PENDING"]

    hurry(gateway, shop)
    due = marks(gateway, shop)
    eventually(lambda: marks(gateway, shop) != due)
    chain.mine(2)
    hurry(gateway, shop)
    shop.wait_for(waiting, "CANCELLED")
    eventually(lambda: not marks(gateway, shop))
    assert "The gateway Cancelled 1 open" in add_person(gateway, shop).read("~/settings/audit")


def test_the_worker_finishes_a_replacement_that_is_cut_short(gateway, shop, chain):
    first, waiting = shop.quoted(), with_too_little_on_its_way(shop, chain)
    with gateway.spawn(" ".join(replacing(shop))) as command:
        shop.wait_for(first, "CANCELLED")
        command.kill()
    chain.mine(2)
    hurry(gateway, shop)
    shop.wait_for(waiting, "CANCELLED")


def test_a_wallet_that_is_put_back_keeps_its_payments(gateway, shop, chain):
    first, waiting = shop.quoted(), with_too_little_on_its_way(shop, chain)
    with gateway.spawn(" ".join(replacing(shop))):
        shop.wait_for(first, "CANCELLED")
        tillwatch(gateway.config.parent, *replacing(shop, chain.wallet), "--keep-open")
        chain.mine(2)
    assert not marks(gateway, shop)
    shop.wait_for(waiting, "PARTIALLY_FILLED")


def test_the_dashboard_offers_to_cancel_though_nothing_is_open_yet(gateway, shop):
    page = add_person(gateway, shop).submit(
        "~/settings/wallets", network="dev-a", wallet=NEW_WALLET
    )
    assert 'name="cancel_open"' in page.text


def test_of_two_overlapping_changes_the_second_replaces_the_first(gateway, shop):
    store = in_database(gateway.database_url, lambda unit: load_store(unit, shop.store_id))

    def change_to(wallet):
        choice = WalletChoice([gateway.catalog["dev-a"]], wallet)
        return in_database(
            gateway.database_url,
            lambda unit: change_wallet(unit, store, choice, COMMAND_LINE, clock.now()),
        )

    change_to(NEW_WALLET)
    assert change_to("0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359").destination == NEW_WALLET
