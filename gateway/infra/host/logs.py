"""Log set-up for one process."""

import json
import logging
import sys
import time
from asyncio import CancelledError
from contextvars import ContextVar
from typing import Any, Literal

from gateway.core.text import one_line

# Of the request that the running task serves.
REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)

log = logging.getLogger(__name__)


class _TextFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        """A caller adds its own as `extra={"fields": ...}`."""
        request_id = REQUEST_ID.get()
        return getattr(record, "fields", {}) | ({"request_id": request_id} if request_id else {})

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {key}={value}" for key, value in self.fields(record).items())
        said = one_line(record.message + fields)
        return f"{_second(record)}Z {record.levelname} [{self._role}] {said}"

    def formatException(self, error: Any) -> str:
        """Indented, so that no text in it can pass for a line of the log."""
        lines = super().formatException(error).split("\n")
        return "\n".join(f"  {one_line(line)}" for line in lines)


class _JsonFormatter(_TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": f"{_second(record)}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "role": self._role,
            "logger": record.name,
            "message": record.getMessage(),
            **self.fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def _second(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))


def configure_logging(role: str, level: str, form: Literal["text", "json"] = "text") -> None:
    """`level` applies to our own loggers: the libraries' debug lines hold URLs with keys."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(role) if form == "json" else _TextFormatter(role))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: log.critical("The process failed", exc_info=error)
    for name in ("gateway", "watchers"):
        logging.getLogger(name).setLevel(level.upper())
    # These repeat, many times over, what the caller reports once.
    for name in ("psycopg.pool", "apscheduler", "_granian"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("apscheduler.executors.default").addFilter(_is_not_a_cancellation)


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """A job that was about to start when the worker stopped has not failed."""
    return not (record.exc_info and isinstance(record.exc_info[1], CancelledError))
