"""The command line: parse, call one function, print."""

import logging
import sys

from stforecast.cli.commands import app
from stforecast.errors import ForecastError, InputError


def main() -> None:
    notices = logging.getLogger("stforecast")
    notices.handlers = [logging.StreamHandler()]
    notices.setLevel(logging.INFO)
    try:
        app(prog_name="stforecast")
    except (InputError, ForecastError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
