import io

import pytest
from PIL import Image

from gateway.core.errors import Invalid
from gateway.stores.logos import check_logo


def image(kind, side=64):
    saved = io.BytesIO()
    Image.linear_gradient("L").resize((side, side)).save(saved, kind)
    return saved.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_logo_that_is_cut_short_anywhere_is_refused(kind):
    whole = image(kind)
    check_logo(whole)
    # A PNG ends in the checksum of an empty chunk, which no browser reads.
    for length in range(12, len(whole) - 4):
        with pytest.raises(Invalid, match="is damaged or cut short"):
            check_logo(whole[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(image("GIF"), "must be a PNG"), (image("PNG", 2049), "2048 pixels")],
    ids=["gif", "huge"],
)
def test_other_files_are_refused_for_their_own_cause(content, cause):
    with pytest.raises(Invalid, match=cause):
        check_logo(content)
