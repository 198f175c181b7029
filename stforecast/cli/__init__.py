"""The command line: parse, call one function, print."""

import atexit
import gc
import logging
import signal
import sys

from stforecast.cli.commands import app
from stforecast.errors import ForecastError, InputError, Stopped

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Run a command. It exits with 2 for bad input, 1 for another failure, 3 for an alarm, 128 + N after signal N."""
    notices = logging.getLogger("stforecast")
    notices.handlers = [logging.StreamHandler()]
    notices.setLevel(logging.INFO)
    # Looking for cycles among the objects of torch and its like, as they load and at exit, would take over a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    earlier = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        app(prog_name="stforecast")
    except (InputError, ForecastError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _stop(number: int, _: object) -> None:
    raise Stopped(number)
