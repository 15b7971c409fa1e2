"""One follow loop, and a source per protocol."""
