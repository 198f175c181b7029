import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

INDEX = "--index-url https://download.pytorch.org/whl/{} torch=="


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("cuda", "capability", "expected"),
    [
        pytest.param(None, "", "torch==", id="no GPU"),
        pytest.param("13.0", "9.0", "torch===", id="H100"),
        pytest.param("13.0", "7.5", "torch===", id="T4"),
        pytest.param("13.0", "12.0", "torch===", id="RTX 50"),
        pytest.param("13.0", "7.0", INDEX.format("cu126"), id="V100"),
        pytest.param("13.0", "8.6\n6.1", INDEX.format("cu126"), id="RTX 30 beside GTX 10"),
        pytest.param("12.6", "8.0", INDEX.format("cu126"), id="A100 on CUDA 12"),
        pytest.param("12.8", "12.0", INDEX.format("cu129"), id="RTX 50 on CUDA 12"),
    ],
)
def test_the_torch_build_follows_the_driver_and_the_card(tmp_path, cuda, capability, expected):
    banner = f"| NVIDIA-SMI 580.65  Driver Version: 580.65  CUDA Version: {cuda} |" if cuda else ""
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n[ -n \"$1\" ] && echo '{capability}' || echo '{banner}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = ["make", "--dry-run", "-C", Path(__file__).parent.parent, "setup", f"VENV={tmp_path / 'venv'}"]
    plan = subprocess.check_output(command, env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}, text=True)
    assert re.search(r"--quiet (.*torch=+)\d", plan)[1] == expected


def test_the_gpu_benchmark_says_so_where_there_is_no_gpu():
    command = [sys.executable, Path(__file__).parent.parent / "benchmarks/speed.py", "gpu"]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("torch sees no GPU, so nothing was run.")
