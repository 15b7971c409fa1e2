"""What can go wrong with a node, whatever its family. Messages never hold its URL."""


class NodeError(Exception):
    """It did not give a usable answer this time."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class WrongNode(NodeError):
    """It answers, but does not fit the network's settings."""
