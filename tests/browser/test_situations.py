"""Each cell of the checkout's table, as a browser shows it with scripts and without."""

import mimetypes
import re

import pytest

from checkout_ui.reader import ENGLISH
from checkout_ui.render import STATIC_FOLDER, render_checkout
from tests.support.outside.servers import LocalServer
from tests.support.situations import cells

# What can be seen of the page.
READ = """() => [
  document.getElementById("live").dataset.situation,
  [...document.querySelectorAll("[data-note]")].filter((each) => each.checkVisibility())
    .map((each) => each.dataset.note),
  Boolean(document.getElementById("address")?.checkVisibility()),
  document.querySelector("h2").innerText === "Paid",
]"""


@pytest.fixture
def site():
    def answer(request):
        if name := re.fullmatch(r"/static/([\w.-]+).*", request.path):
            headers = {
                "Content-Type": mimetypes.guess_type(name[1])[0],
                "Cache-Control": "max-age=99",
            }
            return 200, (STATIC_FOLDER / name[1]).read_bytes(), headers
        return 200, server.html.encode(), {"Content-Type": "text/html"}

    with LocalServer(answer) as server:
        yield server


@pytest.mark.parametrize("has_script", [True, False])
def test_every_cell_shows_what_the_table_says(site, open_page, has_script):
    """With scripts, one open page goes through them all. Without, each is loaded."""
    # Many cells differ only in what their page does not show.
    by_words = {}
    for cell in cells():
        html = render_checkout("", cell.page, ENGLISH)
        words = re.sub(r"<[^>]*>|[0-9]", "", html)
        by_words[words, cell.view, *cell.notes, cell.page.paid] = html, cell

    site.html = html
    page = open_page(site.url, 360, java_script_enabled=has_script)
    for site.html, cell in by_words.values():
        if has_script:
            assert page.evaluate("refresh()")
        else:
            page.set_content(site.html)
        view, notes, asks, says_paid = page.evaluate(READ)
        assert (view, notes, asks) == (cell.view, cell.notes, cell.view == "send"), cell.name
        assert cell.page.paid or not says_paid, cell.name
        # Without scripts, "Paid" is only taken back if the page goes on reloading.
        assert has_script or page.locator("meta[http-equiv=refresh]").count() == 1
