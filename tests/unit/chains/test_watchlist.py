"""The filter that tells a block's recipients from strangers."""

from gateway.chain.watchlist import BloomFilter


def test_the_filter_loses_no_address_as_it_grows():
    bloom, ours = BloomFilter(), []
    strangers = [f"stranger {number}" for number in range(10_000)]
    for count in 0, 1, 4_999, 1, 20_000:
        new = [f"address {len(ours) + number}" for number in range(count)]
        bloom.add(new)
        ours += new
        assert bloom.likely(ours) == ours
        assert len(bloom.likely(strangers)) < 100
