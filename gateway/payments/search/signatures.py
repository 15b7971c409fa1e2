"""Tells which sheets may have a word, without reading them. No I/O.

A sheet's signature is a Bloom filter of every run of one to five bytes in its text. A volume
keeps many signatures side by side: a row for each place in the filter, and in it a bit for each
sheet. So a search reads only the few rows of its word's places.
"""

from collections.abc import Iterator, Sequence
from zlib import crc32

PLACES = 1 << 16
# By a run's length, the places that it sets. A short word has few runs to tell it by.
_PLACES_OF_A_RUN = {5: 1, 4: 1, 3: 2, 2: 3, 1: 4}


def volume_of(sheets: Sequence[str]) -> bytes:
    """For up to eight sheets, whose rows are one byte wide."""
    rows = bytearray(PLACES)
    for number, sheet in enumerate(sheets):
        text, bit = sheet.encode(), 1 << number
        for length, count in _PLACES_OF_A_RUN.items():
            runs = set(_runs(text, length))
            for times in range(1, count + 1):
                for run in runs:
                    rows[crc32(run * times) % PLACES] |= bit
    return bytes(rows)


def side_by_side(volumes: Sequence[bytes | bytearray]) -> bytearray:
    """One volume from several of the same width."""
    width = len(volumes[0]) // PLACES
    joined = bytearray(len(volumes) * width * PLACES)
    for number, volume in enumerate(volumes):
        for column in range(width):
            joined[number * width + column :: len(volumes) * width] = volume[column::width]
    return joined


def places_of(pieces: Sequence[str]) -> list[int]:
    """The most telling first: long runs before short ones, and among them those that do not
    overlap, so that the first few cover the whole word."""
    places = [
        crc32(run * times) % PLACES
        for length, count in _PLACES_OF_A_RUN.items()
        for offset in range(length)
        for piece in pieces
        # From the end, where a number tells one order from the next.
        for run in list(_runs(piece.encode(), length))[::-1][offset::length]
        for times in range(1, count + 1)
    ]
    return list(dict.fromkeys(places))


def sheets_with_all(rows: bytes, width: int) -> int:
    """A bit for each of a volume's sheets that has all the places whose `rows` these are."""
    sheets = -1
    for start in range(0, len(rows), width):
        sheets &= int.from_bytes(rows[start : start + width], "little")
    return sheets


def _runs(text: bytes, length: int) -> Iterator[bytes]:
    return (text[start : start + length] for start in range(len(text) - length + 1))
