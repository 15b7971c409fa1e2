"""Errors that are meant for a person to read."""


class SetupError(Exception):
    """The operator has to change something. Shown as one line, without a traceback."""


class Refusal(Exception):
    """A request that will not be carried out. `code` is stable; `detail` names the cause."""

    def __init__(self, code: str, detail: str, retry_after_seconds: int | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.retry_after_seconds = retry_after_seconds


class Invalid(Refusal):
    def __init__(self, field: str, cause: str, code: str = "invalid_request") -> None:
        super().__init__(code, f"{field}: {cause}")


class NotFound(Refusal):
    def __init__(self, what: str) -> None:
        super().__init__("not_found", f"There is no such {what}.")


class Unauthorized(Refusal):
    """The caller has not shown who they are."""


class Forbidden(Refusal):
    def __init__(self, detail: str) -> None:
        super().__init__("forbidden", detail)


class Conflict(Refusal):
    """The request does not fit the state that its subject is in."""


class Unavailable(Refusal):
    """Something that the request needs is missing for now."""


class Throttled(Refusal):
    """The caller has asked too often, and has to wait."""
