"""Fill the HTML templates. Every value is escaped, so names and paths stay text."""

import base64
from typing import Any

import jinja2

from cubefactor.report import png, svg


def fill(template: str, **values: Any) -> str:
    page = _TEMPLATES.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _data_url(image: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(image).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cubefactor.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(lay_out=svg.lay_out, SIDE=svg.SIDE, image_of=png.image_of)
_TEMPLATES.filters.update(duration=duration, data_url=_data_url, png=png.encode)
