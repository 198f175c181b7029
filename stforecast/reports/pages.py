"""The Page: one HTML file that asks no host for anything and holds every name as text, or a picture of its figures."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from html import escape
from importlib.resources import files
from os import PathLike
from typing import Any

import vl_convert
from jinja2 import Environment, PackageLoader, StrictUndefined
from platformdirs import user_cache_path

from stforecast.atomic import atomic_write
from stforecast.config.paths import Location, location
from stforecast.errors import ForecastError, InputError
from stforecast.evaluation.scores import best_baseline, skill
from stforecast.reports import wording
from stforecast.reports.charts import DARK, LIGHT, spec_of
from stforecast.reports.explorer import Explorer
from stforecast.reports.figures import Figure
from stforecast.reports.files import PICTURE_SUFFIXES, check_page, mark_of

Rows = Sequence[Sequence[Figure]]


@dataclass(frozen=True, repr=False)
class Page:
    """A notebook shows it, and `save` writes it."""

    kind: str  # such as "report" or "forecast"
    template: str
    titles: Mapping[int, str]  # by the position of their target
    subject: str
    verdict: str  # that of a run holds no text of the user's
    explorer: Explorer | None
    content: Mapping[str, Any]  # the template's further variables
    rows: Callable[[], Rows]  # of a picture
    target: int = 0  # that it opens on
    node: int | None = None
    caveats: Sequence[str] = ()  # that a picture must not go without
    picture_title: str = ""  # where a picture has more than that target

    def __repr__(self) -> str:
        return f"<Page: {self.titles[self.target]}>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html)}"></iframe>'

    def save(self, path: str | PathLike[str]) -> None:
        """Write an .html page, or a .png, .svg or .pdf picture. Only an earlier one of its kind is replaced."""
        check_page(place := location(path), self.kind, "Cannot write")
        self.write(place)

    def write(self, path: Location) -> None:
        if (suffix := path.suffix.lower()) in PICTURE_SUFFIXES:
            from stforecast.reports.pictures import picture

            heading = [self.picture_title or self.titles[self.target], self.subject, self.verdict, *self.caveats]
            content = picture(heading, self.rows(), suffix, mark_of(self.kind))
        else:
            content = self.html.encode()
        with atomic_write(path) as draft:
            draft.write_bytes(content)

    @cached_property
    def html(self) -> str:
        figures: list[Figure] = []

        def place(figure: Figure) -> int:
            figures.append(figure)
            return len(figures) - 1

        def payload() -> dict[str, Any]:
            """Called last, when the template has placed its figures."""
            explorer = self.explorer and self.explorer.payload()
            shown = [own._asdict() for own in figures]
            drawn = shown + ([explorer["series"], explorer["ground"]] if explorer else [])
            return {
                "specs": {own["chart"]: spec_of(own["chart"]) for own in drawn if own},
                "themes": [LIGHT, DARK],
                "figures": shown,
                "explorer": explorer,
                "target": list(self.titles).index(self.target),
                "node": self.node,
            }

        own = "".join(_source(f"{name}.js") for name in ("page", "explorer"))
        scripts = [libraries(), f"'use strict';\n{own}\nstart();"]
        digests = [b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
        template = _environment().get_template(self.template)
        fixed = {"place": place, "payload": payload, "scripts": scripts, "digests": digests, "mark": mark_of(self.kind)}
        return template.render(self.content, page=self, style=_source("page.css"), **fixed)


def _source(name: str) -> str:
    return files("stforecast.reports").joinpath("templates", name).read_text("utf-8")


@cache
def _environment() -> Environment:
    loader = PackageLoader("stforecast.reports")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"number": wording.number, "percent": wording.percent, "name": wording.printable}
    environment.globals |= {"skill": skill, "best_baseline": best_baseline, "node_label": wording.node_label}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


@cache
def libraries() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Bundling them takes longer than all else, so a copy is kept."""
    path = user_cache_path("stforecast") / f"vl-convert-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    with suppress(OSError, ValueError):
        script, _, digest = path.read_text("utf-8").rpartition("\n//")
        if digest == hashlib.sha256(script.encode()).hexdigest():
            return script
    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(ForecastError, InputError), atomic_write(path) as draft:
        draft.write_text(f"{script}\n//{hashlib.sha256(script.encode()).hexdigest()}", "utf-8")
    return script
