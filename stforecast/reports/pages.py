"""HTML pages from templates. A page is one file without scripts, and every name in it is escaped."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from stforecast.atomic import atomic_write
from stforecast.evaluation.scores import best_baseline, skill
from stforecast.reports import wording


class Page(NamedTuple):
    html: str
    figures: Mapping[str, bytes]  # SVG, by name
    verdict: str  # that of a run holds no text of the user's

    def save(self, path: Path) -> None:
        with atomic_write(path) as draft:
            draft.write_text(self.html, encoding="utf-8")


def render_page(template: str, figures: Mapping[str, bytes], verdict: str, **content: Any) -> Page:
    environment = Environment(
        loader=PackageLoader("stforecast.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "percent": wording.percent, "name": wording.printable}
    sources = {name: f"data:image/svg+xml;base64,{b64encode(svg).decode()}" for name, svg in figures.items()}
    html = environment.get_template(template).render(
        figures=sources, verdict=verdict, skill=skill, best_baseline=best_baseline, **content
    )
    return Page(html, figures, verdict)
