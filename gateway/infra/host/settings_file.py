"""Reads the settings from one TOML file and `TILLWATCH_*` variables, which win, and adds to
the file."""

import fcntl
import logging
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from gateway.core.errors import Invalid, SetupError
from gateway.core.url_logins import with_password_escaped
from gateway.core.validation import check_url, convert
from gateway.infra.host.settings import RateSettings, Settings, SmtpSettings

log = logging.getLogger(__name__)

PREFIX = "TILLWATCH_"
CONFIG_VARIABLE = "TILLWATCH_CONFIG"
# For a file that does not tell its size.
PIPE_BYTES = 2**20
_SIGNING_KEY = re.compile(rb"""signing_key["']?\s*=\s*(?:"{3}|'{3}|["'])([^"']*)""")
# The settings that are one of a few words.
_CHOICES = (
    ("", Settings, "log_level"),
    ("", Settings, "log_format"),
    ("rates", RateSettings, "coingecko_plan"),
    ("smtp", SmtpSettings, "security"),
)
# What is hard to see in a line that is not TOML. The line is never shown, as it may be a secret.
_HINTS = {
    r"[^\S \t\r]|[\u200b\ufeff]": "That line has a no-break or an invisible space. Type it anew.",
    r"[\u2018-\u201f]": 'That line has curly quotes. Use plain ones, as in key = "value".',
    r"\\": "A value with a backslash goes in single quotes, as in key = 'a\\b'.",
    r"^```": "Remove that line: it is not part of the settings.",
    r"=\s*[^\s\"'\[{]": 'Text goes in quotes, as in key = "value"; true and false in lower case.',
}


def is_signing_variable(name: str) -> bool:
    return name.upper() == f"{PREFIX}SIGNING_KEY"


def load_settings(
    path: Path | None, environ: Mapping[str, str], with_signing_key: bool = True
) -> Settings:
    """With no path, the variables alone count, and `data_dir` is relative to here.

    Without the signing key, one that the file has is never in a string: it reads as stars.
    """
    try:
        data = _parsed(path, _text_of(path, with_signing_key)) if path else {}
    except FileNotFoundError:
        raise SetupError(f"{path} does not exist. Create it with: tillwatch init") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path}: {error}") from None
    for name, value in environ.items():
        if name.startswith(PREFIX) and name != CONFIG_VARIABLE and value.strip():
            _override(data, name, value.strip())

    _match_choices(data)
    settings = convert(data, Settings, from_text=True)
    if url := settings.database_url:
        settings = replace(settings, database_url=with_password_escaped("database_url", url))
    public_url = base_url(
        "public_url", settings.public_url or f"http://127.0.0.1:{settings.web.port}"
    )
    if dashboard := settings.dashboard:
        # The server would share the port, and answer payers with either at random.
        if dashboard.port == settings.web.port:
            raise Invalid("dashboard.port", "must not be web.port")
        url = base_url("dashboard.url", dashboard.url or f"http://127.0.0.1:{dashboard.port}")
        settings = replace(
            settings, dashboard=replace(dashboard, url=url.removesuffix("/dashboard"))
        )
    folder = path.parent if path else Path()
    data_dir = (folder / Path(settings.data_dir).expanduser()).absolute()
    return replace(settings, public_url=public_url, data_dir=str(data_dir))


def append_to_file(path: Path, addition: str, check: Callable[[], object]) -> None:
    """Leaves every byte that is there, and replaces the file in one step.

    Writers take turns. `check` runs in this one's turn, and refuses it by raising.
    """
    path = path.resolve()
    try:
        with ExitStack() as stack:
            # The file itself is replaced, and a lock on it would go with it.
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            check()
            old, owner = path.read_bytes(), path.stat()
            lines = ("\n" if old.endswith(b"\n") else "\n\n") + addition
            new = old + lines.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
            tomllib.loads(path.read_text("utf-8-sig") + lines)
            descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
            stack.callback(Path(draft).unlink, missing_ok=True)
            with os.fdopen(descriptor, "wb") as file:
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
                shutil.copystat(path, draft)
                file.write(new)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
            os.fsync(folder)
    except tomllib.TOMLDecodeError:
        cause = "has its networks in an inline table. Give each a [networks.NAME] section"
        raise SetupError(f"{path} {cause}.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be changed: {error.strerror}.") from None


def _text_of(path: Path, with_signing_key: bool) -> str:
    """Read into the one buffer that can be overwritten."""
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(os.fstat(file.fileno()).st_size or PIPE_BYTES)
        size = 0
        while count := file.readinto(memoryview(buffer)[size:]):
            size += count
    for found in [] if with_signing_key else list(_SIGNING_KEY.finditer(buffer)):
        start, end = found.span(1)
        buffer[start:end] = b"*" * (end - start)
    return re.sub("\r\n?", "\n", buffer[:size].decode("utf-8-sig"))


def _parsed(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, line)]
        raise SetupError(". ".join([f"{path}: {error}", *hints[:1]])) from None


def _match_choices(data: dict[str, Any]) -> None:
    for section, shape, key in _CHOICES:
        values = data.get(section) if section else data
        if isinstance(values, dict) and key in values:
            values[key] = str(values[key]).strip().lower()
            if values[key] not in (choices := get_args(shape.__annotations__[key])):
                name = f"{section}.{key}" if section else key
                raise Invalid(name, f"must be one of: {', '.join(choices)}")


def base_url(key: str, url: str) -> str:
    url = check_url(key, url).rstrip("/")
    if re.search("[?#@]", url):
        raise Invalid(key, "must not have a query, a fragment or a login")
    return url


def _override(data: dict[str, Any], variable: str, text: str) -> None:
    """`TILLWATCH_NETWORKS__DEV_A__RPC_URL` sets `rpc_url` of `[networks.dev-a]`."""
    *sections, key = names = variable.removeprefix(PREFIX).lower().split("__")
    if names[0] not in Settings.__struct_fields__:
        # Not an error: Kubernetes sets TILLWATCH_PORT and more for a service of that name.
        log.warning("%s is not a setting, and is ignored", variable)
        return
    if len(sections) > 1 and sections[0] == "networks":
        sections[1] = sections[1].replace("_", "-")
    for section in sections:
        data = data.setdefault(_as_spelled_in(data, section), {})
        if not isinstance(data, dict):
            raise Invalid(variable, f"{section} is not a section")
    try:
        is_collection = text[0] in "[{" and key not in ("password", "username")
        value = tomllib.loads(f"v = {text}", parse_float=Decimal)["v"] if is_collection else text
    except tomllib.TOMLDecodeError:
        raise Invalid(variable, 'is not a TOML list or table, such as ["a", "b"]') from None
    data[_as_spelled_in(data, key)] = value


def _as_spelled_in(section: Mapping[str, Any], name: str) -> str:
    return next((key for key in section if key.lower() == name), name)
