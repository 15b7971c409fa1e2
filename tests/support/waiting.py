import time

PATIENCE_SECONDS = 60


def eventually(probe, what=None):
    """The first true value that `probe` gives. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := probe()):
        assert time.monotonic() < deadline, f"never happened: {what() if what else probe}"
        time.sleep(0.02)
    return value
