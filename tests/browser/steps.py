"""What a person does on the dashboard's pages."""

import re


def next_page(page):
    """Not any navigation, as a form that is sent first notes its key in the history."""
    page.wait_for_load_state()
    return page.expect_event("load")


def press(page, name, role="button"):
    with page.expect_navigation() if role == "link" else next_page(page):
        page.get_by_role(role, name=name).first.click()


def agree(page, name):
    """Presses a button, and then the one on the page that asks."""
    press(page, name)
    with next_page(page):
        page.locator("form:has(#facts) button.primary").click()


def go(page, *names):
    for name in names:
        pattern = re.compile(rf"^\s*{name}\s*(\d+\+?)?\s*$")
        if page.locator("#groups a:not(:visible)", has_text=pattern).count():
            page.get_by_role("button", name="Menu").click()
        press(page, pattern, "link")


def sign_in(page, email, password):
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")
