"""Makes a readable theme out of any colour that a store picks."""

from functools import lru_cache

BLACK, WHITE = "#000000", "#ffffff"
# What WCAG asks of text at level AA, and a little for rounding.
MIN_CONTRAST = 4.55
# The background of each theme in tillwatch.css that is hardest to stand out from.
LIGHT_BACKGROUND, DARK_BACKGROUND = "#f4f5f8", "#20252f"
_STEPS = 50


@lru_cache(maxsize=256)
def brand_styles(colour: str) -> str:
    """Buttons have the colour itself. Links and outlines have the nearest shade that reads."""
    label = label_on(colour)
    on_light = _readable(colour, LIGHT_BACKGROUND, towards=BLACK)
    on_dark = _readable(colour, DARK_BACKGROUND, towards=WHITE)
    return (
        f":root {{ --brand: {colour}; --on-brand: {label}; --accent: {on_light}; }}\n"
        f"@media (prefers-color-scheme: dark) {{ :root {{ --accent: {on_dark}; }} }}\n"
    )


def label_on(colour: str) -> str:
    return max(WHITE, BLACK, key=lambda each: contrast(each, colour))


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted([_luminance(one), _luminance(other)])
    return (lighter + 0.05) / (darker + 0.05)


def _readable(colour: str, background: str, towards: str) -> str:
    shades = (_mix(colour, towards, step / _STEPS) for step in range(_STEPS + 1))
    return next(shade for shade in shades if contrast(shade, background) >= MIN_CONTRAST)


def _mix(colour: str, other: str, share: float) -> str:
    pairs = zip(_channels(colour), _channels(other), strict=True)
    return "#" + bytes(round(ours + (theirs - ours) * share) for ours, theirs in pairs).hex()


def _luminance(colour: str) -> float:
    red, green, blue = (_linear(channel / 255) for channel in _channels(colour))
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _linear(level: float) -> float:
    return level / 12.92 if level <= 0.04045 else float(((level + 0.055) / 1.055) ** 2.4)


def _channels(colour: str) -> bytes:
    return bytes.fromhex(colour.removeprefix("#"))
