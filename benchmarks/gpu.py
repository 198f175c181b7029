"""The CUDA tests, and then the layer and the default training beside PyG Temporal's."""

import subprocess
import sys
from pathlib import Path

from layer import Shape, rivals
from product import DETECTORS, step_times
from timing import DEVICE, race

from stforecast.data.named.freeway import simulate_freeway

TESTS = Path(__file__).parents[1] / "tests/training/test_cuda.py"
MOST_TEST_SECONDS = 300
STEPS = 100


def time_layer_and_training() -> None:
    for shape in (Shape(), Shape(nodes=2000, batch=4)):
        race(str(shape), rivals(shape, "ours", "plain dense", "PyG Temporal"))
    data = simulate_freeway(DETECTORS, days=7)
    ours, theirs = (
        sum(step_times({"train.steps": STEPS, "train.device": DEVICE} | model, *data))
        for model in ({}, {"model.name": "pygt-gconv-gru"})
    )
    print(f"A default training step: {1000 * ours:.1f} ms, with GConvGRU {1000 * theirs:.1f} ms ({theirs / ours:.2f}×)")


def check_gpu() -> None:
    """Exits with the tests' status. The timings run even if they fail."""
    if DEVICE != "cuda":
        sys.exit("torch sees no GPU, so nothing was run. docs/install.md says which build of torch a GPU needs.")
    try:
        status: int | str = subprocess.call([sys.executable, "-m", "pytest", "-q", TESTS], timeout=MOST_TEST_SECONDS)
    except subprocess.TimeoutExpired:
        status = f"The CUDA tests did not end in {MOST_TEST_SECONDS} s."
    time_layer_and_training()
    if status:
        sys.exit(status)
