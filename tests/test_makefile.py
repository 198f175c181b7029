import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("banner", "expected"),
    [
        ("", "torch=="),
        ("| NVIDIA-SMI 580.65  Driver Version: 580.65  CUDA Version: 13.0 |", "torch==="),
        (
            "| NVIDIA-SMI 560.35  Driver Version: 560.35  CUDA Version: 12.6 |",
            "--index-url https://download.pytorch.org/whl/cu126 torch==",
        ),
    ],
    ids=["no GPU", "CUDA 13", "CUDA 12"],
)
def test_the_torch_build_follows_the_driver(tmp_path, banner, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{banner}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = ["make", "--dry-run", "-C", Path(__file__).parent.parent, "setup", f"VENV={tmp_path / 'venv'}"]
    plan = subprocess.check_output(command, env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}, text=True)
    assert re.search(r"--quiet (.*torch=+)\d", plan)[1] == expected
