"""QR codes as SVG paths."""

import asyncio
from dataclasses import dataclass
from itertools import groupby

import qrcode

# Each takes about 4 KB.
KEPT_CODES = 500


@dataclass(frozen=True)
class QrCode:
    size: int
    path: str


class QrCodes:
    """Drawing one takes milliseconds, so it is done once, and off the event loop."""

    def __init__(self) -> None:
        self._drawn: dict[str, QrCode] = {}

    async def of(self, text: str) -> QrCode:
        if (code := self._drawn.get(text)) is None:
            code = self._drawn[text] = await asyncio.to_thread(qr_code, text)
            if len(self._drawn) > KEPT_CODES:
                del self._drawn[next(iter(self._drawn))]
        return code


def qr_code(text: str) -> QrCode:
    # Any mask scans; searching for the best would take six times as long.
    code = qrcode.QRCode(error_correction=qrcode.ERROR_CORRECT_M, mask_pattern=2)
    code.add_data(text)
    matrix = code.get_matrix()
    strokes = []
    for y, row in enumerate(matrix):
        x = 0
        for is_dark, run in groupby(row):
            length = len(list(run))
            if is_dark:
                strokes.append(f"M{x} {y}.5h{length}")
            x += length
    return QrCode(len(matrix), "".join(strokes))
