"""Fetch a public file by its pinned address and checksum, into a cache with a folder for each set."""

import logging
import os
from functools import cache
from pathlib import Path

from stforecast.config.paths import user_path
from stforecast.errors import InputError

log = logging.getLogger(__name__)

_HOST = "https://raw.githubusercontent.com"


@cache
def registry() -> dict[str, tuple[str, str]]:
    """For each SET/FILE, its SHA-256 and its address under the host."""
    lines = Path(__file__).with_name("registry.txt").read_text().splitlines()
    return {key: (checksum, address) for key, checksum, address in map(str.split, lines)}


def fetch(folder: str, file: str) -> Path:
    """A download takes its place only once its checksum holds, so the cache never has a bad one."""
    import pooch

    checksum, address = registry()[f"{folder}/{file}"]
    path = user_path(os.environ.get("STFORECAST_DATA") or pooch.os_cache("stforecast")) / folder / file
    url = f"{(os.environ.get('STFORECAST_MIRROR') or _HOST).rstrip('/')}/{address}"
    if path.is_file() and pooch.file_hash(str(path)) == checksum:
        return path
    if path.exists():
        raise InputError(f"{path}: this is not the published file, whose SHA-256 is {checksum}. Move it away.")
    log.info("Fetching %s into %s.", url, path.parent)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(url, f"sha256:{checksum}", path.name, path.parent)
    except (OSError, ValueError) as error:
        reason = "it was not the published file" if type(error) is ValueError else str(error).partition("\n")[0][:200]
        raise InputError(
            f"{url} could not be fetched ({reason}). Try again, or download it yourself and save it as {path}."
        ) from None
    return path
