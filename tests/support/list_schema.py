"""Writes the listing of the schema that the migrations produce. Run it after adding one."""

import tempfile
from pathlib import Path

from gateway.infra.db.cluster import PrivateCluster
from gateway.infra.db.migrate import engine_for, run_migrations
from gateway.infra.db.schema_listing import LISTING_FILE, real_listing

REGENERATE = "python -m tests.support.list_schema"


def migrated_listing(url):
    with engine_for(url).begin() as connection:
        run_migrations(connection)
        listing = real_listing(connection.connection.driver_connection)
    lines = [f"# The schema that this release expects. To write it anew: {REGENERATE}"]
    for part, definition in listing.items():
        lines += [""] if part.kind in ("table", "function") else []
        lines.append(f"{part}: {definition}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, PrivateCluster(Path(folder)).in_use() as url:
        LISTING_FILE.write_text(migrated_listing(url))
