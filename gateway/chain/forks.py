"""Where a node's chain and ours part ways. No I/O."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from gateway.networks.network import Header


def is_linked(headers: Sequence[Header]) -> bool:
    return all(
        child.parent_hash == parent.hash and child.height == parent.height + 1
        for parent, child in pairwise(headers)
    )


def last_shared_height(ours: Mapping[int, str], theirs: Sequence[Header]) -> int | None:
    """The highest of our blocks that a linked run of their headers holds or builds on."""
    for header in reversed(theirs):
        if ours.get(header.height) == header.hash:
            return header.height
    oldest = theirs[0]
    return oldest.height - 1 if ours.get(oldest.height - 1) == oldest.parent_hash else None
