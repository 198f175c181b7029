"""The manual's pages, and the commands in them."""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "data/*.md")
    for path in sorted(ROOT.glob(pattern))
}
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_SHELLS_OWN = ("curl", "git", "pip", "python3", "sbatch", "source", "srun")


def blocks(page):
    """The language and the text of each."""
    return _BLOCK.findall(PAGES[page])


def prose(page):
    return _BLOCK.sub("", PAGES[page])


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    return list(filter(None, lines))


def our_arguments(command):
    """What a command gives to stforecast, directly or through make or torchrun."""
    program, *arguments = command
    if program == "stforecast":
        return arguments
    if program == "torchrun":
        from torch.distributed.run import parse_args

        launch = parse_args(arguments)
        assert (launch.module, launch.training_script) == (True, "stforecast")
        return launch.training_script_args
    if program == "make":
        dry_run = ["make", "--dry-run", "--silent", "--old-file=.venv/.ready", "VENV=.venv", "ARGS=", *arguments]
        steps = commands(subprocess.check_output(dry_run, cwd=ROOT, text=True))
        return next((step[1:] for step in steps if step[0] == ".venv/bin/stforecast"), None)
    assert program in _SHELLS_OWN or (program == "python" and (ROOT / arguments[0]).exists()), command
    return None
