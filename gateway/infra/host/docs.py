"""The pages of the docs, by the names that messages know them by."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from gateway.core.errors import NotFound
from gateway.infra.host.bundle import ROOT, bundled_files

INDEX = "index"

_FENCE_OR_HEADING = re.compile(r"^```.*?^```|^(#+) ([^\n]*)", re.MULTILINE | re.DOTALL)


@cache
def pages() -> dict[str, Path]:
    found = [each for each in bundled_files() if each.suffix == ".md" and each != Path("README.md")]
    return {name_of(path): ROOT / path for path in found}


def name_of(path: Path) -> str:
    return INDEX if path.stem == "README" else path.stem.lower()


def anchor_of(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def read_page(name: str) -> str:
    if name not in pages():
        raise NotFound("page of the docs")
    return pages()[name].read_text("utf-8")


def sections_of(text: str) -> dict[str, str]:
    """By anchor, each with the sections below it. The first is the whole page."""
    headings = list(_headings(text))
    sections: dict[str, str] = {}
    for start, level, title in headings:
        end = next((at for at, other, _ in headings if at > start and other <= level), None)
        sections.setdefault(anchor_of(title), text[start:end])
    return sections


def title_of(text: str) -> str:
    return next(_headings(text))[2]


def _headings(text: str) -> Iterator[tuple[int, int, str]]:
    for found in _FENCE_OR_HEADING.finditer(text):
        if found[1]:
            yield found.start(), len(found[1]), found[2]
