"""Moves a refusal from the top of its page to the field that it names, in whatever form.

It reads only our own templates' output, in which all that people have typed is escaped.
"""

import html
import re
from collections.abc import Mapping

_BANNER = re.compile(r'<p class="notice bad" id="refusal" role="alert">(.*?)</p>', re.DOTALL)
_FIELD = re.compile(r"<(fieldset|label)\b.*?</\1>", re.DOTALL)
_CONTROL = re.compile(r'<(?:input|select|textarea)\b[^>]*?\bname="([^"]*)"')
_FIXED = re.compile(r'<(?:input type="hidden"|button\b[^>]*?) name="([^"]*)" value="([^"]*)"')
_MARKS = ' aria-invalid="true" aria-describedby="refusal" autofocus'


def beside_its_field(page: str, action: str, typed: Mapping[str, str]) -> str:
    """A refusal that names no field of the form that was sent stays where it is."""
    banner = _BANNER.search(page)
    if not banner or ": " not in banner[1]:
        return page
    name, cause = banner[1].split(": ", 1)
    rest = page.replace(banner[0], "", 1)
    forms = re.finditer(rf'<form [^>]*action="{re.escape(action)}".*?</form>', rest, re.DOTALL)
    fields = [
        field
        for form in forms
        if _could_send(form[0], typed)
        for field in _FIELD.finditer(rest, *form.span())
        if _likeness(name, field[0])
    ]
    if not fields:
        return page
    field = max(fields, key=lambda each: _likeness(name, each[0]))
    control = _CONTROL.sub(lambda found: found[0] + _MARKS, field[0], 1)
    message = f'<p id="refusal" role="alert">{name.replace("_", " ")}: {cause}</p>'
    marked = f'<div class="refused">{control}{message}</div>'
    return _unfolded(rest[: field.start()]) + marked + rest[field.end() :]


def _could_send(form: str, typed: Mapping[str, str]) -> bool:
    """Tells apart the forms that have one action, such as one for each network."""
    fixed = [(name, html.unescape(value)) for name, value in _FIXED.findall(form)]
    return all((name, typed[name]) in fixed for name, _ in fixed if name in typed)


def _likeness(name: str, field: str) -> int:
    """A refusal may use the control's name, the label, or a part of one of them."""
    control, label = _CONTROL.search(field), re.search(r">\s*([^<\s][^<]*)", field)
    if not control or not label:
        return 0
    wanted, named, labelled = _words(name), _words(control[1]), _words(label[1])
    if wanted in (named, labelled):
        return 3 if wanted == named else 2
    return int(wanted <= named | labelled or labelled <= wanted)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.split(r"[\s_:]+", text.strip().lower())}


def _unfolded(before: str) -> str:
    """Opens the folds that are not closed by the end of the text."""
    starts: list[int] = []
    for tag in re.finditer(r"<(/?)details\b", before):
        starts = starts[:-1] if tag[1] else [*starts, tag.end()]
    for start in reversed(starts):
        before = f"{before[:start]} open{before[start:].removeprefix(' open')}"
    return before
