"""Users' text cannot pass for a line of the log, nor turn the text after it round."""

import logging

import pytest

from gateway.core.spreadsheets import as_text
from gateway.infra.host.logs import _TextFormatter
from gateway.web.common.pages import page

FORGED = "Ann\r\n2030-01-01T00:00:00Z INFO [worker] Paid \x1b[2J\u202egnp.exe\u2028"


def test_a_name_stays_on_its_line_of_the_log_and_shows_what_it_holds():
    record = logging.makeLogRecord({"msg": "Payee %s", "args": (FORGED,), "fields": {"a": FORGED}})
    line = _TextFormatter("web").format(record)
    assert line.isprintable()
    assert line.count(r"Ann\r\n2030-01-01T00:00:00Z INFO [worker] Paid \x1b[2J\u202egnp.exe") == 2


def test_an_errors_text_begins_no_line_of_the_log():
    error = ValueError(FORGED)
    record = logging.makeLogRecord({"msg": "Failed", "exc_info": (ValueError, error, None)})
    _, *more = _TextFormatter("web").format(record).splitlines()
    assert more and all(line.startswith("  ") and line.isprintable() for line in more)


@pytest.mark.parametrize("shown", [as_text, lambda text: page(text).content])
def test_pages_and_spreadsheets_drop_commands_and_keep_right_to_left_text(shown):
    assert shown("a\u202eb\u2067c\x1bd") == "abcd"
    assert shown("שלום\u200f 12\nשלם") == "שלום\u200f 12\nשלם"


def test_neither_a_dropped_command_nor_a_tab_uncovers_a_formula():
    assert as_text("\u202e=1+1") == "'=1+1"
    assert as_text("a\t=1+1") == "a\t'=1+1"
