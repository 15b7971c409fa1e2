"""The one way in which a user's XML is read."""

import codecs
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from gateway.core.errors import Invalid

if TYPE_CHECKING:
    from lxml.etree import _Element

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 50

_DECLARED_ENCODING = re.compile(r"""\A(\s*<\?xml[^>]{0,100}?encoding\s*=\s*["'])([\w.-]{1,40})""")
# Python has other codecs too, and punycode would take minutes.
_CHARACTER_SET = re.compile(r"utf-(8|16)|ascii|iso8859|cp|mac|koi8|shift_jis|euc|gb|big5")
_DOCTYPE = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL | re.IGNORECASE)


def xml_text(source: str | bytes, field: str = "xml") -> str:
    """A file in any encoding as text to store, whose declaration then says UTF-8."""
    if len(source if isinstance(source, bytes) else source.encode(errors="replace")) > MAX_BYTES:
        raise Invalid(field, f"is larger than {MAX_BYTES // 1024} KiB")
    text = _decode(source, field) if isinstance(source, bytes) else source
    text = text.lstrip("\ufeff \t\r\n").replace("\r\n", "\n")
    declared = _DECLARED_ENCODING.match(text)
    if declared and declared[2].upper() != "UTF-8":
        text = f"{declared[1]}UTF-8{text[declared.end() :]}"
    return text


def read_xml(source: str | bytes, field: str = "xml") -> "_Element":
    from lxml import etree

    text = xml_text(source, field)
    if not text:
        raise Invalid(field, "is empty")
    # Before the parser sees it: entities expand even where they are not resolved.
    if _DOCTYPE.match(text):
        raise Invalid(field, "has a DOCTYPE, which is not accepted; remove that declaration")
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(text.encode(errors="surrogatepass"), parser)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" not in error.msg:
            raise Invalid(field, f"is not well-formed XML: {error.msg}") from None
        root = None
    if root is None or root.xpath("/*" * (MAX_DEPTH + 1)):
        raise Invalid(field, f"nests elements more than {MAX_DEPTH} deep")
    return root


def _decode(data: bytes, field: str) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "UTF-16"
    else:
        declared = _DECLARED_ENCODING.match(data[:300].decode("latin-1"))
        # A file whose declaration reads as ASCII was saved again, and is no longer UTF-16.
        encoding = declared[2] if declared and "utf-16" not in declared[2].lower() else "UTF-8"
    with suppress(LookupError, ValueError):
        if _CHARACTER_SET.match(codecs.lookup(encoding).name):
            return data.decode(encoding)
    raise Invalid(field, f"cannot be read as {encoding}; save it as UTF-8")
