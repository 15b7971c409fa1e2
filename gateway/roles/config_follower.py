"""Takes up the networks that are added to the config while a process runs.

It does so in place: a web process that was replaced would drop the connections in its queue.
"""

import asyncio
import logging
import os
import time
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from gateway.core.errors import Refusal, SetupError
from gateway.infra.host.settings import Settings
from gateway.infra.host.settings_file import load_settings
from gateway.networks.catalog import Catalog
from gateway.roles.configuration import checked_catalog

log = logging.getLogger(__name__)

POLL_SECONDS = 1
# The first half of a file can be valid too, so it is read only once it has stopped changing.
SETTLE_SECONDS = 0.9


class ConfigFollower:
    def __init__(
        self,
        config: Path,
        settings: Settings,
        catalog: Catalog,
        settle_seconds: float = SETTLE_SECONDS,
    ) -> None:
        # As the process runs with them.
        self.settings = settings
        self._config = config
        self._catalog = catalog
        self._settle_seconds = settle_seconds
        self._stamp = self._read_stamp()
        # The file may have changed since `settings` was read.
        self._due_at: float | None = time.monotonic() + settle_seconds

    async def follow(self) -> NoReturn:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.look()

    def look(self) -> None:
        now = time.monotonic()
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp, self._due_at = stamp, now + self._settle_seconds
        elif self._due_at is not None and now >= self._due_at:
            self._due_at = None
            try:
                self._take_up(load_settings(self._config, os.environ, with_signing_key=False))
            except (SetupError, Refusal) as error:
                log.error("Going on as before, as the config cannot be used: %s", error)
            except Exception:
                # No edit of a file may stop payments.
                log.exception("Going on as before, as the config could not be read")

    def _read_stamp(self) -> tuple[int, ...] | None:
        try:
            status = self._config.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def _take_up(self, written: Settings) -> None:
        checked_catalog(written)
        running = self.settings.networks
        added = {name: each for name, each in written.networks.items() if name not in running}
        grown = replace(self.settings, networks=running | added)
        if waiting := _differences(grown, written):
            log.warning("The config's changes to %s take a restart", ", ".join(waiting))
        if added:
            larger = checked_catalog(grown)
            self.settings = grown
            self._catalog.grow_to(larger)
            log.info("Took up %s from the config", ", ".join(added))


def _differences(running: Settings, written: Settings) -> list[str]:
    """Only the names, as the values hold secrets."""
    keys = [key for key in Settings.__struct_fields__ if key not in ("networks", "signing_key")]
    return [key for key in keys if getattr(running, key) != getattr(written, key)] + [
        f"networks.{name}"
        for name, section in running.networks.items()
        if section != written.networks.get(name)
    ]
