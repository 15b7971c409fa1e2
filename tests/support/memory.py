"""Looks for a key in the processes that a test has started."""

from contextlib import suppress
from pathlib import Path

import psutil


def has_key(process, key):
    """As text or as bytes, in whatever it can write, which includes its first environment."""
    folder = Path(f"/proc/{process.pid}")
    with (folder / "mem").open("rb", buffering=0) as memory:
        for line in (folder / "maps").read_text().splitlines():
            span, rights, *_ = line.split()
            if rights.startswith("rw"):
                start, end = (int(each, 16) for each in span.split("-"))
                # It may have let the region go since.
                with suppress(OSError):
                    memory.seek(start)
                    found = memory.read(end - start)
                    # The halves, as the start of a freed block is overwritten.
                    if key[32:].encode() in found or bytes.fromhex(key)[16:] in found:
                        return True
    return False


def roles_with_key(supervisor, key):
    parent = psutil.Process(supervisor.pid)
    names = {each: " ".join(each.cmdline()) for each in (parent, *parent.children())}
    return [
        "worker" if " worker " in name else name
        for each, name in names.items()
        if ("tillwatch" in name or "gateway" in name)
        and "postgres" not in name
        and has_key(each, key)
    ]
