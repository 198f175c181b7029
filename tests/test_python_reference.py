"""docs/python.md lists every public function, with the arguments that it really takes."""

import inspect
import re

import pytest
from manual import PAGES

import stforecast

CALLS = dict(
    re.findall(r"^\| `(\w+)\((.*?)\)`", PAGES["docs/python.md"].partition("## The Forecaster")[0], re.MULTILINE)
)


@pytest.mark.parametrize("name", [name for name in stforecast.__all__ if name.islower()])
def test_a_function_is_listed_with_its_arguments(name):
    listed, real = re.findall(r"\w+", CALLS[name]), list(inspect.signature(getattr(stforecast, name)).parameters)
    if "..." in CALLS[name]:  # it takes those of train too
        assert {*listed} <= {*real} <= {*listed, *re.findall(r"\w+", CALLS["train"])}
    else:
        assert listed == real
