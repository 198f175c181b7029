"""The files that pages and pictures are written to, and how an earlier one is known. It is light, for early checks."""

import re
import struct

from stforecast.atomic import check_replaceable
from stforecast.config.paths import Location
from stforecast.errors import InputError

PAGE_SUFFIXES, PICTURE_SUFFIXES = (".html", ".htm"), (".png", ".svg", ".pdf")


def mark_of(kind: str) -> str:
    """The text that every file of a `kind`, such as "report", holds."""
    return f"stforecast:{kind}"


def check_page(path: Location | None, kind: str, option: str = "--plot") -> None:
    """Refuse a path of no known format, and one that holds anything but an earlier page or picture of this kind."""
    if path is None:
        return
    if path.suffix.lower() not in PAGE_SUFFIXES + PICTURE_SUFFIXES or path.is_dir():
        raise InputError(f"{option} {path}: name a file that ends in .html, .png, .svg or .pdf, like {kind}.html.")
    check_replaceable(path, f"{kind} page or picture", lambda found: _is_earlier(found.read_bytes(), kind))


def _is_earlier(content: bytes, kind: str) -> bool:
    if re.search(rb"(content=\"|<desc>|Software\0|\n%)" + mark_of(kind).encode(), content):
        return True
    if kind == "report":
        return b"<footer>Made by stforecast. Fingerprint" in content and b"<script" not in content
    return kind == "forecast" and _is_released_plot(content)


def _is_released_plot(content: bytes) -> bool:
    """Whether version 0.1 drew it: with Matplotlib, 10 inches wide, and as high as a whole number of its rows."""
    if content.startswith(b"\x89PNG"):
        width, height = (pixels / 150 for pixels in struct.unpack(">II", content[16:24]))
    else:
        size = re.findall(rb'(?:viewBox="|/MediaBox \[ )0 0 ([\d.]+) ([\d.]+)', content)[0]
        width, height = (float(points) / 72 for points in size)
    rows = [(height - 1.2) / row for row in (2.1, 2.5)]
    return b"Matplotlib" in content and width == 10 and any(abs(count - round(count)) < 0.004 for count in rows)
