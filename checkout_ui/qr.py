"""QR codes as SVG paths."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import qrcode


@dataclass(frozen=True)
class QrCode:
    size: int
    path: str


@lru_cache(maxsize=4096)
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
