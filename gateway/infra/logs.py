"""Log set-up for one process."""

import logging
import time


def configure_logging(role: str, level: str) -> None:
    """`level` applies to our own loggers: the libraries' debug lines hold URLs with keys."""
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        level=logging.WARNING,
        format=f"%(asctime)s %(levelname)s [{role}] %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%SZ",
        force=True,
    )
    for name in ("gateway", "watchers"):
        logging.getLogger(name).setLevel(level.upper())
    # These repeat, many times over, what the caller reports once.
    for name in ("psycopg.pool", "apscheduler", "_granian"):
        logging.getLogger(name).setLevel(logging.ERROR)
