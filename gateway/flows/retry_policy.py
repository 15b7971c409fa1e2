"""Typed errors, and which of them are worth another attempt. No I/O."""

from msgspec import Struct

TRANSIENT_NAMES = frozenset(["connection_lost", "timeout", "name_resolution"])
TRANSIENT_STATUSES = frozenset([429, 502, 503, 504])


class StepError(Exception):
    """`name` is stable, for policies and error boundaries. `status` is an HTTP status."""

    def __init__(self, name: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.message = message
        self.status = status


class Policy(Struct, frozen=True, omit_defaults=True):
    attempts: int = 5
    first_wait_seconds: float = 5
    wait_factor: float = 5
    max_wait_seconds: float = 3600
    # A step is cancelled after this long without a heartbeat.
    silence_seconds: float = 30
    # These widen the list of transient failures.
    retry_all: bool = False
    retry_names: tuple[str, ...] = ()
    retry_statuses: tuple[int, ...] = ()

    def wait_after(self, error: StepError, attempts_made: int) -> float | None:
        """The seconds until the next attempt, or None if there is to be none."""
        is_retried = (
            self.retry_all
            or error.name in TRANSIENT_NAMES
            or error.name in self.retry_names
            or error.status in TRANSIENT_STATUSES
            or error.status in self.retry_statuses
        )
        if not is_retried or attempts_made >= self.attempts:
            return None
        wait = self.first_wait_seconds
        for _ in range(attempts_made - 1):
            wait = min(wait * self.wait_factor, self.max_wait_seconds)
        return min(wait, self.max_wait_seconds)
