"""A page of the docs as HTML."""

from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from gateway.infra.host import docs

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


class Rendered(NamedTuple):
    html: str
    # The anchor and the title of each of its main sections.
    sections: list[tuple[str, str]]


def render_page(text: str) -> Rendered:
    """All pages are served from one folder, so a link to another is just its name."""
    tokens, sections = _MARKDOWN.parse(text), []
    for place, token in enumerate(tokens):
        # The content security policy would refuse a column's alignment.
        token.attrs.pop("style", None)
        if token.type == "heading_open":
            title = tokens[place + 1].content
            token.attrSet("id", docs.anchor_of(title))
            if token.tag == "h2":
                sections.append((docs.anchor_of(title), title.replace("`", "")))
        elif token.type in ("table_open", "fence"):
            # It may scroll, which has to work by keyboard too.
            token.attrSet("tabindex", "0")
        for link in token.children or ():
            path, mark, anchor = str(link.attrGet("href") or "").partition("#")
            if path.endswith(".md") and ":" not in path:
                link.attrSet("href", docs.name_of(Path(path)) + mark + anchor)
    return Rendered(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}), sections)


def render_line(text: str) -> str:
    return str(_MARKDOWN.renderInline(text))
