"""Time the layer and the product.

python benchmarks/speed.py [PART...]
"""

import argparse
import logging
import os
from contextlib import chdir
from tempfile import TemporaryDirectory

import gpu
import layer
import product
import store
from timing import hardware

USUAL = {
    "layer": layer.time_main_shapes,
    "states": layer.time_states,
    "shapes": layer.time_other_shapes,
    "predict": product.time_forecasting,
    "overhead": product.time_overhead,
}
ON_REQUEST = {
    "growth": product.time_growth,
    "models": product.time_models,
    "processes": product.time_processes,
    "start": product.time_fixed_cost,
    "sharing": product.time_sharing,
    "large": store.measure_all,
    "stored": store.compare_errors,
    "gpu": gpu.check_gpu,
}


def main() -> None:
    parts = USUAL | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}. The default is the first {len(USUAL)}")
    wanted = parser.parse_args().parts or USUAL
    if unknown := set(wanted) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ["STFORECAST_REPORT"] = "0"
    logging.getLogger("stforecast").setLevel(logging.ERROR)
    print(hardware())
    with TemporaryDirectory() as scratch, chdir(scratch):
        for name in wanted:
            parts[name]()


if __name__ == "__main__":
    main()
