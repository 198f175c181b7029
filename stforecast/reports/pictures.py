"""Figures side by side in one PNG, SVG or PDF."""

import struct
import textwrap
import zlib
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import vl_convert

from stforecast.reports.charts import LIGHT, spec_of
from stforecast.reports.figures import Figure

_SVG = "http://www.w3.org/2000/svg"
_WIDTH, _MARGIN, _LINE = 1000, 20, 18
_LETTER = 0.53  # of the font's size, for wrapping


def whole_spec(figure: Figure, width: int) -> dict[str, Any]:
    """The figure as a Vega-Lite specification that stands alone."""
    spec = spec_of(figure.chart)
    if spec["autosize"]["type"] == "none":
        width -= spec["padding"]["left"] + spec["padding"]["right"]
    rows = {
        name: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        for name, columns in figure.data.items()
    }
    return spec | {
        "width": width,
        "height": figure.height or spec["height"],
        "datasets": {layer["data"]["name"]: [] for layer in [spec, *spec["layer"]] if "data" in layer} | rows,
        "params": [own | {"value": figure.parameters.get(own["name"], own["value"])} for own in spec["params"]],
    }


def picture(heading: Sequence[str], rows: Sequence[Sequence[Figure]], suffix: str, mark: str) -> bytes:
    """The rows of figures under a title and further lines, in the format of this suffix. It holds the `mark`."""
    ElementTree.register_namespace("", _SVG)
    root = ElementTree.Element(f"{{{_SVG}}}svg", {"font-family": "Liberation Sans, Arial, sans-serif"})
    ElementTree.SubElement(root, f"{{{_SVG}}}desc").text = mark
    ElementTree.SubElement(root, f"{{{_SVG}}}rect", width="100%", height="100%", fill="white")

    def write(text: str, x: float, y: float, width: float, size: int, weight: str) -> float:
        for line in textwrap.wrap(text, int(width / size / _LETTER)):
            y += _LINE * size / 13
            style = {"font-size": str(size), "font-weight": weight, "fill": LIGHT["ink"]}
            ElementTree.SubElement(root, f"{{{_SVG}}}text", style, x=str(x), y=str(y)).text = line
        return y

    y = write(heading[0], _MARGIN, _MARGIN / 2, _WIDTH - 2 * _MARGIN, 20, "bold") + 4
    for line in heading[1:]:
        y = write(line, _MARGIN, y, _WIDTH - 2 * _MARGIN, 13, "normal")
    for row in filter(None, rows):
        width = (_WIDTH - _MARGIN) // len(row)
        lefts = range(_MARGIN, _WIDTH, width)
        top = 6 + max(
            write(own.title, x, y + 14, width - _MARGIN, 13, "bold") for own, x in zip(row, lefts, strict=False)
        )
        for figure, x in zip(row, lefts, strict=False):
            part = ElementTree.fromstring(
                vl_convert.vegalite_to_svg(whole_spec(figure, width - _MARGIN), allowed_base_urls=[])
            )
            _with_own_ids(part, f"f{len(root)}-").attrib |= {"x": str(x), "y": str(top)}
            root.append(part)
            y = max(y, top + float(part.attrib["height"]))
    root.attrib |= {"width": str(_WIDTH), "height": str(y + _MARGIN), "viewBox": f"0 0 {_WIDTH} {y + _MARGIN}"}
    return _converted(ElementTree.tostring(root, "unicode"), suffix, mark)


def _with_own_ids(svg: ElementTree.Element, prefix: str) -> ElementTree.Element:
    """Each chart numbers its clips and gradients from the start, and would use another's."""
    for element in svg.iter():
        for name, value in element.items():
            if name == "id" or value.startswith("url(#"):
                element.set(name, prefix + value if name == "id" else value.replace("#", f"#{prefix}"))
    return svg


def _converted(svg: str, suffix: str, mark: str) -> bytes:
    if suffix == ".svg":
        return svg.encode()
    if suffix == ".pdf":
        return vl_convert.svg_to_pdf(svg) + f"\n%{mark}\n".encode()
    png, chunk = vl_convert.svg_to_png(svg, scale=1.5), b"tEXtSoftware\0" + mark.encode()
    end = len(png) - 12  # the chunk that closes the file
    return png[:end] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[end:]
