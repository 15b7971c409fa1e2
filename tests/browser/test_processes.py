"""The demo's templates, as the people who work with them see them."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.steps import agree, go, press, sign_in
from tests.support.diagrams.processes import Process
from tests.support.shop import pay_and_confirm
from tests.support.treasury import new_address
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def waiting(demo):
    """An instance of each template, by its name, that has come to a person."""
    shop, chain = demo.shop, demo.chain("dev-a")
    short, large = shop.quoted("80", invoice_id="2041"), shop.quoted("4200", invoice_id="2042")
    pay_and_confirm(chain, short, "70"), pay_and_confirm(chain, large)
    shop.wait_for(short, "PARTIALLY_FILLED")
    shop.post(shop.path(short, "/cancel"))
    order = {"network": "dev-a", "asset": "USDC", "amount": "750", "address": new_address()}
    # Once the hot wallet's money is in the books.
    eventually(lambda: shop.http.post("/payout", json=order).is_success)
    templates = {each["name"]: Process(shop, each["id"]) for each in shop.items("/process")}
    instances = {
        "short": templates["Late or short payment"].instance_for(short),
        "large": templates["Suspicious deposit"].instance_for(large),
        "payout": eventually(templates["Payout approval"].instances)[0],
    }
    for instance in instances.values():
        eventually(lambda instance=instance: instance.tasks(status="open", kind="human"))
    return instances


def drawn(page, element):
    expect(page.locator(f'[data-element-id="{element}"]')).to_be_visible()
    return page


def test_a_task_is_taken_and_decided_and_its_instance_shows_the_way(
    demo, waiting, open_dashboard, shoot
):
    page = open_dashboard()
    go(page, "Tasks")
    shoot(page, "process-queue")
    page.locator(f'a[href$="{waiting["large"].task("review")["id"]}"]').click()
    press(page, "Take it")
    page.get_by_label("The address that sent it").fill(new_address())
    page.get_by_label("The address that sent it").press("Enter")
    shoot(page, "process-task")
    assert waiting["large"].task("review")["assignee"] == demo.info["dashboard"]["email"]
    press(page, "Suspicious deposit", "link")
    shoot(drawn(page, "review"), "process-instance")
    press(page, "Look at the deposit", "link")
    page.get_by_label("The address that sent it").fill(new_address())
    agree(page, "Harmless")
    waiting["large"].wait_for()

    go(page, "Processes")
    shoot(page, "process-list")
    press(page, "Suspicious deposit", "link")
    expect(page.get_by_role("row", name=re.compile("Look at the deposit"))).to_be_visible()
    shoot(drawn(page, "review"), "process-figures")


def test_the_pages_fit_a_phone_in_the_dark(waiting, open_dashboard, shoot):
    page = open_dashboard(width=360, color_scheme="dark")
    store = page.url
    for name, path in {
        "queue": "tasks",
        "signing": f"tasks/{waiting['payout'].task('review')['id']}",
        "instances": "instances",
        "instance": f"instances/{waiting['short'].id}",
        "definition": f"processes/{waiting['payout'].read()['definition_id']}",
        "setup": "process-setup",
        "switch": "settings/processes",
    }.items():
        assert page.goto(f"{store}/{path}").ok
        shoot(
            drawn(page, "start") if name in ("instance", "definition") else page,
            f"process-{name}-phone",
        )


def test_the_demos_approver_signs_for_the_payout(demo, waiting, open_page, shoot):
    login, approver = demo.info["dashboard"], demo.info["approver"]
    task = waiting["payout"].task("review")
    page = open_page(login["url"], width=1280)
    sign_in(page, approver["email"], login["password"])
    page.get_by_label("Code").fill(approver["codes"][0])
    press(page, "Continue")
    page.goto(f"{page.url}/tasks/{task['id']}")
    press(page, "Approve")
    expect(page.locator("#facts")).to_contain_text(re.compile("750 USDC.*Dev chain A.*0x", re.S))
    page.get_by_label("Two-step code").fill(approver["codes"][1])
    page.get_by_label("Two-step code").press("Enter")
    shoot(page, "process-signing")
    assert waiting["payout"].task("review")["id"] == task["id"]
    press(page, "Complete the task")
    waiting["payout"].wait_for()
    assert demo.shop.get(f"/payout/{task['signs']}")["approved_by"] == approver["email"]
