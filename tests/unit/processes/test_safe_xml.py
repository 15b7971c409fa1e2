"""Reading a user's XML."""

import pytest

from gateway.core.errors import Invalid
from gateway.processes.files.safe_xml import MAX_BYTES, read_xml, xml_text

ENTITY = '<!DOCTYPE a [<!ENTITY e "x">]><a b="&e;"/>'


def declared(encoding, body='\r\n<a name="Prüfung"/>'):
    return f'<?xml version="1.0" encoding="{encoding}"?>{body}'


@pytest.mark.parametrize(
    "source",
    [
        declared("UTF-8").encode("utf-8-sig"),
        declared("UTF-16").encode("utf-16"),
        declared("UTF-16").encode(),
        declared("ISO-8859-1").encode("latin-1"),
        "\ufeff\n " + declared("windows-1252"),
    ],
)
def test_any_encoding_reads_the_same(source):
    assert read_xml(source).get("name") == "Prüfung"
    assert xml_text(source) == declared("UTF-8").replace("\r", "")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (ENTITY, "DOCTYPE"),
        (declared("UTF-16", f"<!-- a --><?b?>{ENTITY}").encode("utf-16"), "DOCTYPE"),
        (declared("UTF-7", ENTITY.replace("<!", "+ADwAIQ-")).encode(), "save it as UTF-8"),
        ("<a>" * 51 + "</a>" * 51, "more than 50 deep"),
        ("<a>" * 5000 + "</a>" * 5000, "more than 50 deep"),
        ("<a/>" + " " * MAX_BYTES, "larger than 1024 KiB"),
        ("<a>\n<b></a>", "line 2"),
        ("<a>\0</a>", "not well-formed"),
        ("<a>\ud800</a>", "not well-formed"),
        (b"<a>\xfc</a>", "save it as UTF-8"),
        (declared("zlib").encode(), "save it as UTF-8"),
        (" ", "is empty"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_refusals_name_the_cause(source, cause):
    with pytest.raises(Invalid, match=cause):
        read_xml(source)
