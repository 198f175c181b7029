"""The manual's examples run, and what it names exists."""

import ast
import json
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import h5py
import pandas as pd
import pytest
import torch
import uvicorn
import xarray as xr
from helpers import QUICK
from manual import PAGES, ROOT, anchors, blocks, commands, our_arguments, prose
from typer.main import get_command

import stforecast
from stforecast.cli.commands import app
from stforecast.config.model_names import MODELS
from stforecast.config.overrides import parse_assignments, resolve
from stforecast.config.settings import Settings
from stforecast.data.named.freeway import simulate_freeway
from stforecast.papers.catalogue import RECIPES
from stforecast.serving import app as serving
from stforecast.workflows import compare as comparing
from stforecast.workflows.train import run_training

COMMANDS = get_command(app).commands
OPTIONS = {name: {flag for option in command.params for flag in option.opts} for name, command in COMMANDS.items()}
DETECTORS, SERVER, WALK = 3, "http://127.0.0.1:8000", "docs/walkthrough.md"
BUDGET = QUICK | {"train.steps": 2, "train.devices": 1}
FEWER = {"train": {}, "fill": {}, "compare": {"seeds": 1}, "tune": {"trials": 1}}
NO_SETTINGS = {"data.shape", "data.fingerprint", "forecast.csv", "forecast.html", "forecast.nc", "forecast.png"}


@pytest.fixture
def readers_files(run, tmp_path):
    """Those that the examples take for granted."""
    readings, edges = simulate_freeway(DETECTORS, days=2)
    nodes = readings.node[:DETECTORS]
    readings.to_csv("readings.csv", index=False)
    readings.tail(24 * DETECTORS).to_csv("latest.csv", index=False)
    Path("latest.json").write_text(json.dumps({"readings": pd.read_csv("latest.csv").to_dict("records")}))
    pd.DataFrame({"node": nodes, "x": range(DETECTORS), "y": 0}).to_csv("stations.csv", index=False)
    pd.DataFrame({"name": ["Bridge"], "x": [0.5], "y": [0]}).to_csv("places.csv", index=False)
    Path("exports").mkdir()
    for day, rows in readings.groupby(readings.time.dt.date):
        rows.to_csv(f"exports/{day}.csv", index=False)
    for name in ("edges.csv", "distances_la_2012.csv", "distances_bay_2017.csv"):
        edges.assign(distance=[0.1, 0.9]).to_csv(name, index=False)
    for name in ("metr-la.h5", "pems-bay.h5"):
        with h5py.File(name, "w") as file:
            file["df/axis0"], file["df/axis1"] = nodes.to_numpy("S"), readings.time.unique().as_unit("ns").asi8
            file["df/block0_values"] = readings.iloc[:, -1].to_numpy().reshape(-1, DETECTORS)
    shutil.copytree(ROOT / "configs", "configs")


@pytest.fixture
def small_budgets(monkeypatch):
    """Python's calls train briefly, and a comparison's entries train in this process."""

    def briefly(name, function):
        def call(*data, settings=None, **keywords):
            return function(*data, **keywords | FEWER[name], settings=BUDGET | (settings or {}))

        return call

    def run_jobs(jobs, *_):
        for name, job in jobs.items():
            run_training(job)
            yield name, None

    for name in FEWER:
        monkeypatch.setattr(stforecast, name, briefly(name, getattr(stforecast, name)))
    monkeypatch.setattr(comparing, "run_jobs", run_jobs)


@pytest.fixture
def ports(monkeypatch):
    """`serve` goes on in a thread, at the free port that this list then gets."""
    ports = []

    def run_server(app, listener):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(setattr, server, "should_exit", True)
        ports.append(listener.getsockname()[1])

    monkeypatch.setattr(serving, "run_server", run_server)
    with ExitStack() as cleanup:
        yield ports


def parse(name, *arguments):
    given = COMMANDS[name].make_context(name, list(arguments)).params
    if name == "reproduce":
        assert given["name"] in (None, *RECIPES)
    else:
        resolve(given.get("config") and Path(given["config"]), parse_assignments(given.get("assignments") or []))
    return given


def can_run(command, given):
    """The others block, download, or train on the whole of a named set, as other tests do."""
    if command[0] != "stforecast" or command[1] in ("ui", "reproduce"):
        return command == ["stforecast", "reproduce"]
    is_default_job = command[1] in FEWER and not any(given.get(key) for key in ("data", "config", "resume"))
    return not is_default_job and not re.search("sample:|public:", " ".join(command))


def check_command(run, name, arguments, given):
    if name in FEWER:
        arguments += [f"--{key}={value}" for key, value in FEWER[name].items()]
        arguments += [f"--set={key}={value}" for key, value in BUDGET.items()]
    status, printed, notices = run(name, *arguments, *["--port=0"] * (name == "serve"))
    assert status == 0 or (name, status) == ("monitor", 3), notices
    assert all(Path(given[key]).exists() for key in ("out", "plot") if given.get(key))
    if name in ("train", "compare"):
        assert re.search(r"MAE for '(speed|readings)'", printed) and "nan" not in printed
    if name == "inspect":
        assert "speed" in printed
    if name in ("predict", "backtest"):
        readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".nc": xr.load_dataset}
        out = given["out"]
        check_result(readers[Path(out).suffix](out) if out else pd.read_csv(StringIO(printed)))


def check_request(command, port):
    (address,) = (word for word in command if "://" in word)
    assert address.startswith(f"{SERVER}/")
    own = [word.replace(SERVER, f"http://127.0.0.1:{port}") for word in command]
    answer = subprocess.run([*own, "--noproxy", "*", "--fail-with-body"], capture_output=True, timeout=60)
    assert answer.returncode == 0, answer.stdout
    if "/forecast" in address:
        check_result(pd.DataFrame(json.loads(answer.stdout)["forecasts"]))


def check_table(text):
    """Readings, or else a node table or an edge list for the readings before it."""
    part = {"time": "data", "site": "data", "node": "nodes", "source": "edges"}[text.partition(",")[0]]
    Path(f"shown {part}.csv").write_text(text)
    found = stforecast.inspect(**{"data": "shown data.csv", part: f"shown {part}.csv"})
    assert (found["nodes"], found["step_seconds"]) == (2, 300)


def check_snippet(code, names):
    earlier = dict(names)
    exec(code, names)
    results = [value for name, value in names.items() if value is not earlier.get(name) and check_result(value)]
    assert results, code
    if "\nclass " in code:  # the commands that follow it take the class from this file
        kinds = (ast.Import, ast.ImportFrom, ast.ClassDef)
        Path("mine.py").write_text("\n".join(ast.unparse(part) for part in ast.parse(code).body if type(part) in kinds))


def check_result(result):
    """Returns whether this is a kind of result at all. Speeds on the simulated freeway lie between 0 and 130."""
    if isinstance(result, stforecast.Forecaster):
        assert len(result.schema.nodes) == DETECTORS
        # No jam falls in the test period. Its noise of 1.5 km/h gives a perfect forecast an MAE of 1.5 √(2/π) = 1.2,
        # and persistence one of 1.7. Far less than that is a leak.
        assert not result.metrics or 1 < (result.metrics["test"] or result.metrics["validation"])["mae"] < 3.5
    elif isinstance(result, xr.Dataset):
        check_result(result.to_dataframe().rename(columns=lambda name: name.removeprefix("speed_")))
    elif isinstance(result, pd.DataFrame):
        assert len(result)
        if "sample" in result:
            result = result.groupby(["lead", "node"], observed=True).median(numeric_only=True)
        if "q0.05" in result:
            median = result[next(name for name in ("forecast", "value", "speed") if name in result)]
            summed = DETECTORS if "node" in result and set(result["node"]) == {"all"} else 1
            assert len(result) * summed % DETECTORS == 0 and median.between(0, 130 * summed).all()
            assert median.between(result["q0.05"], result["q0.95"]).all()
    elif isinstance(result, torch.Tensor):
        assert result.isfinite().all() and result.any()
    else:
        return False
    return True


def test_the_walk_through_runs_on_the_sample_and_finds_the_stuck_sensor(run):
    printed = {}
    for _, name, *arguments in commands("".join(text for language, text in blocks(WALK) if language == "sh")):
        budget = [f"--set={key}={value}" for key, value in BUDGET.items() if key.startswith("train.")]
        status, printed[name], notices = run(name, *arguments, *budget * (name in ("train", "update", "fill")))
        assert status == (3 if name == "monitor" else 0), notices
    assert re.search(r"vlinder05 +temperature +stuck .* readings of 17.4", printed["monitor"])[0] in PAGES[WALK]
    assert pd.read_csv(StringIO(printed["predict"]), index_col="node").status["vlinder05"] == "constant"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != WALK])
@pytest.mark.usefixtures("own_imports")
def test_a_pages_examples_run_in_their_order(page, run, readers_files, small_budgets, ports, monkeypatch):
    if page == "docs/pyg-temporal.md" and not find_spec("torch_geometric_temporal"):
        pytest.skip("needs PyG Temporal")
    if page == "docs/comparing.md" and not find_spec("lightgbm"):
        pytest.skip("needs LightGBM")
    if "\ncurl " in PAGES[page] and not shutil.which("curl"):
        pytest.skip("needs curl")
    names = {"__name__": "__main__"}
    for language, text in blocks(page):
        assert language in ("sh", "python", "yaml", "json", "csv", "text"), text
        if language == "python":
            check_snippet(text, names)
        elif language == "yaml":
            Path("example.yaml").write_text(text)
            assert resolve(Path("example.yaml")).model_fields_set
            if "files:" in text:  # the others are parts of a config
                assert stforecast.inspect(config="example.yaml")["nodes"] == DETECTORS
        elif language == "csv":
            check_table(text)
        elif language == "json":
            assert json.loads(text)
        for command in commands(text) if language == "sh" else ():
            if command[0] == "curl":
                check_request(command, ports[-1])
            elif arguments := our_arguments(command):
                given = parse(*arguments)
                if can_run(command, given):
                    check_command(run, arguments[0], arguments[1:], given)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / path if path else ROOT / page).resolve()
        assert target.exists(), link
        assert not anchor or anchor in anchors(str(target.relative_to(ROOT.resolve()))), link


@pytest.mark.parametrize("page", PAGES)
def test_the_options_settings_and_source_files_that_a_page_names_exist(page):
    synopses = "".join(text for language, text in blocks(page) if language == "text")
    spans = [" ".join(span.split()) for span in re.findall(r"`(.*?)`", prose(page), re.DOTALL)]
    for usage in [*re.split(r"\n(?! )", synopses), *spans]:
        flags = set(re.findall(r"--[a-z][\w-]*", usage))
        if command := re.match(r"stforecast (\w+)", usage):
            assert flags <= OPTIONS[command[1]], usage
    settings = re.findall(r"(?<![\w./])(?:data|graph|split|forecast|model|train)\.\w+(?![\w(])", " ".join(spans))
    assert set(settings) - NO_SETTINGS <= set(Settings().flat())
    for file in re.findall(r"(?<![\w/.])\w[\w/-]*/[\w-]+\.(?:py|yaml|sbatch|txt)\b", " ".join(spans)):
        assert (ROOT / file).exists() or (ROOT / "stforecast" / file).exists(), file


def test_every_page_command_setting_and_model_is_in_the_manual():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in PAGES["README.md"]] == []
    assert [name for name in COMMANDS if not any(f"stforecast {name}" in text for text in PAGES.values())] == []
    assert {key for key in Settings().flat() if f"`{key}`" not in PAGES["docs/settings.md"]} == set()
    assert [name for name in MODELS if f"`{name}`" not in PAGES["docs/models.md"]] == []


def test_the_defaults_in_the_table_of_settings_are_the_real_ones():
    defaults, checked = Settings().flat(), 0
    for keys, cells in re.findall(r"^\| (`.*?`) \| ([\d., ]+|`[^`]*`) \|", PAGES["docs/settings.md"], re.MULTILINE):
        values = [cells.strip("`")] if "`" in cells else cells.split(", ")
        for key, value in zip(keys.replace("`", "").split(", "), values, strict=True):
            assert resolve(None, parse_assignments([f"{key}={value}"])).flat()[key] == defaults[key], key
            checked += 1
    assert checked > len(defaults) / 2


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_holds_and_so_does_the_command_in_its_comment(config, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert resolve(config).model_fields_set
    for command in commands("\n".join(re.findall(r"^#   (.*)", config.read_text(), re.MULTILINE))):
        assert Path(parse(*our_arguments(command))["config"]) == config.relative_to(ROOT)
