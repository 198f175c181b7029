"""Keep the secrets in an address, its user:password@ and its query, out of all that is written or shown.

A name like `hidden-3fa9c2d1` takes a secret's place as soon as an address is given, so settings and messages never hold
one. The secret waits in the environment, which is how the other processes of a training get it.
"""

import os
import re
import secrets
from urllib.parse import unquote

from stforecast.errors import InputError, replace_secrets

_STAND_IN = re.compile(r"(?<=://)hidden-[0-9a-f]{8}(?=@)|(?<=\?)hidden-[0-9a-f]{8}\b")
_PREFIX = "STFORECAST_HIDDEN_"
_SHORTEST_SECRET = 4  # a shorter piece is found in any text


def hidden(address: str) -> str:
    """The address with a stand-in for each secret. A stand-in is random, so it tells nothing of its secret."""

    def stand_in(secret: str) -> str:
        if re.fullmatch(r"hidden-[0-9a-f]{8}", secret):
            return secret
        key = next((key for key, known in _known().items() if known == secret), None) or secrets.token_hex(4)
        os.environ[_PREFIX + key.upper()] = secret
        return f"hidden-{key}"

    return "::".join(replace_secrets(link, stand_in, r"[\s\S]") for link in links_of(address))


def revealed(address: str) -> str:
    """The address as it was given, which only fsspec may see."""
    try:
        return _STAND_IN.sub(lambda found: os.environ[_PREFIX + found[0][-8:].upper()], address)
    except KeyError:
        raise InputError(
            f"{address}: the password or signature in this address was not saved. Give the whole address again, "
            "as DATA, --nodes or --edges. To resume, add --config with the run's config.yaml, --out and --resume."
        ) from None


def without_stand_ins(address: str) -> str:
    """The address as it would be in any process, and with a renewed signature."""
    return _STAND_IN.sub("hidden", address)


def scrubbed(text: str, address: str) -> str:
    """A library's message without the secrets of this address, whole or in parts."""
    known = _known()
    for secret in (known.get(found[-8:], "") for found in _STAND_IN.findall(address)):
        parts = {secret, secret.partition("/")[0], *re.split(r"[:/@]|&?[\w.-]+=", secret)}
        for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
            text = text.replace(part, "hidden") if len(part) >= _SHORTEST_SECRET else text
    return text


def links_of(address: str) -> list[str]:
    """The links of a chain like zip://a.csv::s3://bucket/all.zip. A :: in a host or a password divides none."""
    return re.split(r"::(?![0-9a-fA-F:.]*\]|(?:(?!://)[^/])*@)", address)


def _known() -> dict[str, str]:
    return {name[len(_PREFIX) :].lower(): secret for name, secret in os.environ.items() if name.startswith(_PREFIX)}
