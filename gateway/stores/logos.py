"""A store's logo."""

import hashlib
import io
import re

from gateway.core.errors import Invalid, NotFound
from gateway.infra.db.heavy_work import read_aside
from gateway.infra.db.unit import Unit

MAX_LOGO_BYTES = 30_000
MAX_LOGO_SIDE = 2048

# No SVG: it can hold scripts.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"RIFF....WEBP",
}


async def set_logo(unit: Unit, store_id: str, image: bytes | None) -> None:
    if image is not None:
        await read_aside(unit, lambda: check_logo(image))
    await unit.execute("DELETE FROM store_logo WHERE store_id = %(id)s", id=store_id)
    if image is not None:
        sql = "INSERT INTO store_logo (store_id, image) VALUES (%(id)s, %(image)s)"
        await unit.execute(sql, id=store_id, image=image)
    digest = image and hashlib.sha256(image).hexdigest()[:16]
    sql = "UPDATE store SET logo_digest = %(digest)s WHERE id = %(id)s"
    await unit.execute(sql, id=store_id, digest=digest)


async def load_logo(unit: Unit, store_id: str) -> tuple[str, bytes]:
    """Its media type and its bytes."""
    sql = "SELECT image FROM store_logo WHERE store_id = %(id)s"
    for image in await unit.column(bytes, sql, id=store_id):
        return _media_type(image), image
    raise NotFound("logo")


def check_logo(image: bytes) -> None:
    from PIL import Image

    formats = [_media_type(image).removeprefix("image/").upper()]
    too_large = Invalid("logo", f"must be at most {MAX_LOGO_SIDE} pixels wide and high")
    try:
        # The first reads the file's structure to its end, and the second its pixels.
        for read in ("verify", "load"):
            with Image.open(io.BytesIO(image), formats=formats) as opened:
                if max(opened.size) > MAX_LOGO_SIDE:
                    raise too_large
                getattr(opened, read)()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, IndexError):
        raise Invalid("logo", "is damaged or cut short. Save or download it again") from None


def _media_type(image: bytes) -> str:
    if len(image) > MAX_LOGO_BYTES:
        raise Invalid("logo", f"must be under {MAX_LOGO_BYTES // 1000} KB; 128 pixels are plenty")
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, image, re.DOTALL):
            return media_type
    raise Invalid("logo", "must be a PNG, JPEG or WebP image")
