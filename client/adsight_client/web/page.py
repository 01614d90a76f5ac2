"""The page on which a person drops ads and a brief."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from adsight.triton.admission import MB
from adsight.triton.payload import MAX_REQUEST_BYTES
from adsight.vocabulary import CORE_KINDS, KIND_NAMES
from adsight_client.web.upload import MAX_ADS

# The report's frame inherits this, and narrows it by its own policy.
POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "connect-src 'self'; frame-src blob:; frame-ancestors 'self'; form-action 'none'; base-uri 'none'"
)
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def render_page(placements: Sequence[str]) -> str:
    return _TEMPLATES.get_template("page.html").render(
        placements=placements,
        kinds={kind: KIND_NAMES[kind] for kind in (*CORE_KINDS, "face")},
        max_ads=MAX_ADS,
        max_mb=MAX_REQUEST_BYTES // MB,
    )
