"""The `migrate` command."""

import logging
from pathlib import Path

from gateway.infra.db.cluster import database_url
from gateway.infra.db.migrate import upgrade_schema
from gateway.infra.db.schema_version import SCHEMA_REVISION
from gateway.roles.configuration import configure
from gateway.roles.runtime import Runtime, run_with

log = logging.getLogger(__name__)


def run_migrate(config: Path | None) -> None:
    async def report(_: Runtime) -> None:
        log.info("The database is at revision %s", SCHEMA_REVISION)

    settings, catalog = configure(config, "migrate", with_signing_key=False)
    with database_url(settings) as url:
        upgrade_schema(url)
        run_with(settings, catalog, url, report)
