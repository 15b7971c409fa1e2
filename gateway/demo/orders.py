"""The sample shop's own database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS orders (
        id TEXT PRIMARY KEY,
        reference_id TEXT NOT NULL UNIQUE,
        checkout_url TEXT NOT NULL,
        sequence INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT 'PENDING',
        closed_reason TEXT,
        set_aside TEXT NOT NULL DEFAULT '0'
    );
    CREATE TABLE IF NOT EXISTS shipments (
        reference_id TEXT PRIMARY KEY,
        shipped_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    );
    CREATE TABLE IF NOT EXISTS used_keys (key TEXT PRIMARY KEY);
"""


@contextmanager
def open_orders(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=30)) as db:
        db.row_factory = sqlite3.Row
        db.executescript(_SCHEMA)
        yield db


def add_order(db: sqlite3.Connection, order_id: str, reference_id: str, checkout_url: str) -> None:
    with db:
        db.execute(
            "INSERT OR IGNORE INTO orders (id, reference_id, checkout_url) VALUES (?, ?, ?)",
            (order_id, reference_id, checkout_url),
        )


def is_first_use(db: sqlite3.Connection, key: str) -> bool:
    with db:
        return db.execute("INSERT OR IGNORE INTO used_keys (key) VALUES (?)", (key,)).rowcount == 1


def find_order(db: sqlite3.Connection, order_id: str) -> sqlite3.Row | None:
    order: sqlite3.Row | None = db.execute(
        "SELECT * FROM orders LEFT JOIN shipments USING (reference_id) WHERE id = ?", (order_id,)
    ).fetchone()
    return order
