"""Chains are written as one letter a block, from height 0; a dot is a block that is not held."""

import pytest

from gateway.chain.forks import is_linked, last_shared_height
from gateway.core.clock import EPOCH
from gateway.networks.network import Header


def headers(letters, first=0):
    chain = [Header(n, letter, f"_{letters}"[n], EPOCH) for n, letter in enumerate(letters)]
    return chain[first:]


@pytest.mark.parametrize(
    ("ours", "theirs", "first", "shared"),
    [
        pytest.param("abcd", "abcd", 0, 3, id="the same chain"),
        pytest.param("abcd", "abcX", 1, 2, id="the tip replaced"),
        pytest.param("abcd", "aXYZ", 1, 0, id="the fork just below the headers"),
        pytest.param("abcd", "aXYZ", 2, None, id="the fork further down"),
        pytest.param("..cd", "abXY", 0, None, id="the fork below the window"),
        pytest.param("abcd", "WXYZ", 0, None, id="another chain"),
    ],
)
def test_the_last_shared_block(ours, theirs, first, shared):
    kept = {height: letter for height, letter in enumerate(ours) if letter != "."}
    assert last_shared_height(kept, headers(theirs, first)) == shared


def test_headers_from_two_branches_do_not_link():
    assert is_linked(headers("abcd"))
    assert not is_linked(headers("abc") + headers("abXY", 3))
