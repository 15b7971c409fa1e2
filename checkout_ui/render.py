"""Turns plain data into pages."""

import hashlib
from pathlib import Path

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined

from checkout_ui.model import Checkout

STATIC_FOLDER = Path(__file__).parent / "static"

ASSET_NAMES = {
    "BTC": "Bitcoin",
    "LTC": "Litecoin",
    "ETH": "Ether",
    "USDC": "USD Coin",
    "USDT": "Tether",
}


def environment(*loaders: BaseLoader) -> Environment:
    """Other pages bring their own templates, and share the frame and the styles."""
    templates = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader("checkout_ui")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    static = b"".join(path.read_bytes() for path in sorted(STATIC_FOLDER.iterdir()))
    templates.globals["static_version"] = hashlib.sha256(static).hexdigest()[:10]
    templates.globals["asset_names"] = ASSET_NAMES
    templates.filters["roughly"] = _roughly
    return templates


def _roughly(seconds: float) -> str:
    return "under a minute" if seconds < 60 else f"about {round(seconds / 60)} min"


_templates = environment()


def render_checkout(base_path: str, checkout: Checkout) -> str:
    here = f"{base_path}/pay/{checkout.reference_id}"
    return _templates.get_template("checkout.html").render(base=base_path, here=here, page=checkout)


def render_problem(base_path: str, status: int) -> str:
    return _templates.get_template("problem.html").render(base=base_path, status=status)
