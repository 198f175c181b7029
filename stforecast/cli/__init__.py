"""The command line: parse, call one function, print."""

import atexit
import gc
import logging
import signal
import sys

from stforecast.cli.commands import app
from stforecast.errors import ForecastError, InputError, Stopped

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_OUT_OF_MEMORY = (
    "There is too little memory for this. Keep the readings on disk with --set data.store_above=0, read fewer with "
    "data.inputs, data.region or data.since, or lower train.batch_size."
)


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
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "can't allocate memory" not in str(error):  # as torch says it
            raise
        print(f"Error: {_OUT_OF_MEMORY}", file=sys.stderr)
        sys.exit(1)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _stop(number: int, _: object) -> None:
    raise Stopped(number)
