import time

PATIENCE_SECONDS = 60


def eventually(probe, what=None):
    """The first true value that `probe` gives. The limit only keeps a failure from hanging."""
    began = time.monotonic()
    while not (value := probe()):
        waited = time.monotonic() - began
        assert waited < PATIENCE_SECONDS, f"never happened: {what() if what else probe}"
        # Ever less often, as probing takes the CPU from what it waits for.
        time.sleep(min(0.02 + waited / 10, 0.2))
    return value
