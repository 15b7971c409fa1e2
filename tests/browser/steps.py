"""What a person does on the dashboard's pages."""

import re


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def agree(page, name):
    """Presses a button, and then the one on the page that asks."""
    press(page, name)
    with page.expect_navigation():
        page.locator("form:has(#facts) button.primary").click()


def go(page, *names):
    for name in names:
        press(page, re.compile(rf"^\s*{name}\s*(\d+\+?)?\s*$"), "link")


def sign_in(page, email, password):
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")
