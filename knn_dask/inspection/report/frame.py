"""Filling in a page. Whatever a template is given stays text."""

from base64 import b64encode
from typing import Any

import jinja2

from knn_dask import __version__


def render(template: str, *packages: str, **values: Any) -> bytes:
    """A template of this package or of others, which may extend ``page.html``."""
    loaders = [
        jinja2.PackageLoader(name, "templates")
        for name in (*packages, "knn_dask.inspection.report")
    ]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(template).render(version=__version__, **values).encode()


def embedded(svg: bytes) -> str:
    """The source of an image, in which no script can run."""
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
