"""Users' text, made unable to pass for anything but itself."""

import re

# These turn the text after them round, or give orders to a terminal. Marks that only help a
# right-to-left language along are left alone.
_COMMANDS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_IN_TEXT = re.compile(f"[{_COMMANDS}]")
_IN_A_LINE = re.compile(rf"[{_COMMANDS}\r\n\u2028\u2029]")


def harmless(text: str) -> str:
    """For a page, a spreadsheet or a mail."""
    return _IN_TEXT.sub("", text)


def one_line(text: str) -> str:
    """For a log, whose reader should see what was there."""
    return _IN_A_LINE.sub(lambda found: ascii(found[0])[1:-1], text)
