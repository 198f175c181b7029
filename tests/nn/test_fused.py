"""The fast path against the plain one, at sizes that reach each of its branches."""

import copy
import subprocess
import sys
from functools import cache

import pytest
import torch
from literal import random_graph, randomised
from torch.utils.flop_counter import FlopCounterMode

from stforecast.nn import GCRN, GCRN1, ChebGraph, ConvLSTM, cells, products
from stforecast.nn.fused import kernel, launch, outer, pointwise, sweeps, workspace
from stforecast.nn.fused.lanes import gradients
from stforecast.nn.fused.memory import recycled

# On Linux torch always has OpenMP, so there a fast path that is not found is a failure.
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" and launch.openmp() is None, reason="torch has no OpenMP that kernels can run on"
)
KINDS = pytest.mark.parametrize(
    ("cell", "peepholes"), [("lstm", False), ("lstm", True), ("gru", False), ("rnn", False)]
)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def small_graph(nodes, edges):
    index, weights = random_graph(nodes, edges)
    return ChebGraph(index, weights.float(), nodes)


def results(layer, x, graph, state, use):
    """The outputs, the state, and the gradients of a loss on the parts in `use`."""
    outputs, last = layer(x, *([graph] if graph else []), state)
    torch.manual_seed(0)
    parts = [outputs, *last]
    loss = sum((part * torch.randn(part.shape)).sum() for part in parts[use])
    leaves = [leaf for leaf in (x, *(state or ()), *layer.parameters()) if leaf.requires_grad]
    return [*parts, *torch.autograd.grad(loss, leaves, materialize_grads=True)]


def assert_as_plain(layer, x, graph=None, state=None, use=slice(None), within=1e-5, autocast=False):
    """Float64 always takes the plain path."""
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast), pytest.MonkeyPatch.context() as patch:
        patch.delattr(cells.Cell, "run_plain")
        fast = results(layer, x, graph, state, use)
    layer, graph = (copy.deepcopy(module).double() if module else None for module in (layer, graph))
    exact = results(layer, x.double(), graph, state and tuple(part.double() for part in state), use)
    for ours, expected in zip(fast, exact, strict=True):
        assert ours.shape == expected.shape and (ours - expected).norm() <= within * expected.norm()


@KINDS
@pytest.mark.parametrize(("nodes", "terms", "hidden"), [(21, 2, 19), (21, 5, 3), (70, 1, 19), (1, 3, 3)])
@pytest.mark.parametrize("count", [1, 3], ids=["one thread and tile", "three threads, uneven tiles"])
@pytest.mark.parametrize(("has_state", "use"), [(False, slice(1)), (True, slice(None)), (False, slice(-1, None))])
def test_it_gives_the_plain_paths_outputs_and_gradients(
    cell, peepholes, nodes, terms, hidden, count, has_state, use, threads, monkeypatch
):
    threads(count)
    if count > 1:
        monkeypatch.setattr(workspace, "_BYTES_A_THREAD", 0)
        monkeypatch.setattr(workspace, "_FEWEST_ROWS_A_THREAD", max(2 * nodes // 3, 1))
    graph = small_graph(nodes, 4 * (nodes - 1))
    layer = randomised(GCRN(3, hidden, terms, cell, peepholes, layers=2)).float()
    x = torch.randn(5, 3, nodes, 3, requires_grad=has_state)
    state = tuple(torch.randn_like(part, requires_grad=True) for part in layer(x, graph)[1]) if has_state else None
    assert_as_plain(layer, x, graph, state, use, within=1e-4)


@KINDS
@pytest.mark.parametrize("on_onednn", [False, True])
@pytest.mark.parametrize("steps", [1, 3])
def test_it_holds_with_either_library(cell, peepholes, on_onednn, steps, monkeypatch):
    monkeypatch.setattr(products, "_is_mkl_slow", lambda: on_onednn and torch.backends.mkldnn.is_available())
    x = torch.randn(17, steps, 101, 16, requires_grad=True)
    assert_as_plain(GCRN(16, 32, 3, cell, peepholes), x, small_graph(101, 500))


def test_wide_layers_share_one_gradient_between_threads(threads, monkeypatch):
    threads(2)
    monkeypatch.setattr(products, "_LARGEST_WEIGHT_BY_THREAD", 1000)
    assert_as_plain(GCRN(70, 100, 2), torch.randn(1, 2, 9, 70, requires_grad=True), small_graph(9, 20))


@KINDS
def test_in_bf16_it_is_as_near_as_bf16_allows(cell, peepholes):
    x = torch.randn(8, 6, 101, 2, requires_grad=True)
    assert_as_plain(GCRN(2, 20, 3, cell, peepholes), x, small_graph(101, 500), within=0.03, autocast=True)


def test_model_1_and_the_convolutional_cell_take_it_too():
    layer = randomised(GCRN1(2, 3, 2, peepholes=True, num_nodes=6)).float()
    assert_as_plain(layer, torch.randn(4, 3, 6, 2, requires_grad=True), small_graph(6, 9))
    assert_as_plain(ConvLSTM(2, 3, 3, layers=2), torch.randn(2, 3, 4, 5, 2, requires_grad=True))
    assert_as_plain(ConvLSTM(2, 3, 5, "gru"), torch.randn(2, 3, 2, 7, 2))


@KINDS
def test_large_inputs_take_it_without_gradients(cell, peepholes, monkeypatch):
    graph, layer, x = small_graph(21, 80), GCRN(3, 19, 2, cell, peepholes), torch.randn(5, 4, 21, 3)
    with torch.inference_mode():
        expected = layer(x, graph)
        monkeypatch.setattr(cells, "_FEWEST_TO_COMPILE", 1)
        monkeypatch.delattr(cells.Cell, "run_plain")
        torch.testing.assert_close(layer(x, graph), expected)


def test_inputs_and_gradients_may_be_laid_out_in_any_way():
    graph, layer = small_graph(21, 80), GCRN(3, 19, 2)
    for x in (torch.randn(3, 21, 4, 5).permute(3, 2, 1, 0), torch.randn(21, 1).expand(5, 4, 21, 3)):
        assert_as_plain(layer, x, graph)
    sums = []
    for layer.cells.fused in (True, False):
        sums.append(torch.autograd.grad(layer(x, graph)[0].sum(dim=(1, 3)).square().sum(), layer.parameters()))
    torch.testing.assert_close(*sums, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_its_functions_and_their_slopes_are_right_to_float32s_precision(name):
    special = torch.tensor([torch.inf, torch.nan])
    sizes = torch.cat([torch.logspace(-30, 38, 2000), torch.linspace(0, 50, 20_000), special])
    x = torch.cat([sizes, -sizes]).view(1, -1, 1)
    value, slope = torch.empty(2, *x.shape)

    def formula(lanes):
        result = getattr(lanes, name)()
        return [result, *gradients([result], [lanes.like(1)], [lanes])]

    pointwise.pointwise(formula, 1, [x], [value, slope])(0, range(1))
    exact = getattr(x.double(), name)()
    torch.testing.assert_close(value.double(), exact, rtol=1e-6, atol=1e-17 * (name == "sigmoid"), equal_nan=True)
    exact_slope = exact * (1 - exact) if name == "sigmoid" else 1 - exact**2
    torch.testing.assert_close(slope.double(), exact_slope, rtol=0, atol=1e-6, equal_nan=True)


@pytest.fixture(params=["this processor", "generic", "haswell"])
def processor(request, monkeypatch):
    """LLVM emits other instructions for narrower registers."""
    if request.param == "haswell" and not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("needs AVX2")
    if request.param != "this processor":
        monkeypatch.setattr(kernel.binding, "get_host_cpu_name", lambda: request.param)
        monkeypatch.setattr(kernel.binding, "get_host_cpu_features", kernel.binding.FeatureMap)
    for module in (outer, pointwise, sweeps):
        monkeypatch.setattr(module, "_kernel", cache(module._kernel.__wrapped__))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_writes_its_channels_and_no_others(dtype, processor):
    for channels in range(1, 19):
        source, target = torch.randn(1, 3, channels).to(dtype), torch.full((1, 3, 24), 7, dtype=dtype)
        pointwise.pointwise(lambda lanes: [lanes], channels, [source], [target[..., :channels]])(0, range(1))
        assert target.equal(torch.nn.functional.pad(source, (0, 24 - channels), value=7))


@pytest.mark.parametrize("autocast", [False, True])
def test_it_holds_on_other_processors_and_where_one_channel_is_left_over(autocast, processor):
    layer, x = GCRN(1, 17, 3, peepholes=True), torch.randn(2, 3, 11, 1, requires_grad=True)
    assert_as_plain(layer, x, small_graph(11, 30), within=0.03 if autocast else 1e-5, autocast=autocast)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (2, 25, 17), (1000, 13, 64), (531, 7, 150)])
def test_outer_products_add_to_the_total_and_touch_nothing_else(rows, inputs, outputs, threads, processor):
    threads(3)
    x, gradient = (torch.randint(-9, 10, (rows, width + 3)).float()[:, :width] for width in (inputs, outputs))
    total = torch.ones(3, inputs + 1, outputs + 1)
    outer.outer_products(total[:, :-1, :-1], gradient, x)()
    assert total.sum(dim=0).equal(3 + torch.nn.functional.pad(x.T @ gradient, (0, 1, 0, 1)))  # whole numbers are exact


def test_every_nan_stays_one_in_bf16():
    source = torch.tensor([[[-1, 0x7FFFFFFF, 0x7F800001]]], dtype=torch.int32).view(torch.float32)
    target = torch.zeros(1, 1, 3, dtype=torch.bfloat16)
    pointwise.pointwise(lambda lanes: [lanes], 3, [source], [target])(0, range(1))
    assert target.isnan().all()


def test_parameters_may_be_strided_and_gradients_may_have_no_memory():
    graph, layer, x = small_graph(9, 20), GCRN(3, 5, 2, peepholes=True), torch.randn(2, 3, 9, 3)
    layer.cells[0].peepholes = torch.nn.Parameter(torch.randn(5, 3).T)
    assert_as_plain(layer, x, graph)
    assert not any(part.any() for part in torch.autograd.grad(layer(x, graph)[0].sgn().sum(), layer.parameters()))


@pytest.mark.parametrize(
    ("channels", "terms", "state", "message"),
    [(4, 2, None, "2 terms of 4 channels"), (3, 4, None, "4 terms"), (3, 2, [torch.zeros(2, 9, 5)], "2 parts, not 1")],
)
def test_wrong_shapes_never_reach_a_kernel(channels, terms, state, message):
    layer = GCRN(3, 5, 2)
    layer.cheb_terms = terms
    with pytest.raises(ValueError, match=message):
        layer(torch.randn(2, 3, 9, channels), small_graph(9, 20), state)


def test_it_is_left_where_it_cannot_run_or_would_be_slower(monkeypatch):
    monkeypatch.delattr(cells.Cell, "run_fused")
    layer, x = GCRN(1, 2, 2), torch.randn(1, 2, 150, 1)
    assert layer(x, ChebGraph(torch.ones(150, 150).nonzero().T, None, 150))[0].requires_grad
    with torch.autocast("cpu", torch.bfloat16):  # a state in float32 is not rounded
        assert layer(x, small_graph(150, 300), (torch.zeros(1, 150, 2),) * 2)[1][1].dtype == torch.float32
    with FlopCounterMode(display=False) as counter:
        layer(x, small_graph(150, 300))
    assert counter.get_total_flops() == 2 * 150 * (2 + 6) * 8  # 8 gates, from 2 terms of x and then from 6 of x and h
    monkeypatch.setattr(launch, "openmp", lambda: None)
    assert layer(x, small_graph(150, 300))[0].requires_grad


def test_a_single_forecast_loads_no_compiler():
    program = (
        "import sys, torch; from stforecast.nn import GCRN, ChebGraph; torch.set_grad_enabled(False);"
        "GCRN(2, 64, 3)(torch.zeros(1, 12, 200, 2), ChebGraph(torch.tensor([[0], [1]]), None, 200));"
        "sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_passes_that_overlap_do_not_share_memory():
    graph, layer = ChebGraph(random_graph(200, 900)[0], None, 200), GCRN(1, 16, 2)
    first, second = torch.randn(2, 8, 4, 200, 1)
    expected = torch.autograd.grad(layer(first, graph)[0].relu_().sum(), layer.parameters())
    loss = layer(first, graph)[0].relu_().sum()
    for _ in range(2):
        layer(second, graph)[0].sum().backward()
        torch.testing.assert_close(torch.autograd.grad(loss, layer.parameters(), retain_graph=True), expected)


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    view = recycled(3 << 20, torch.float32)[:5]
    held = [recycled(3 << 20, torch.float32) for _ in range(9)]
    address = view.data_ptr()
    assert address not in [other.data_ptr() for other in held]
    del view
    assert recycled(3 << 20, torch.float32).data_ptr() == address


def test_second_derivatives_are_refused_and_never_zero():
    x = torch.randn(1, 2, 9, 1, requires_grad=True)
    with pytest.raises(RuntimeError, match="fused = False"):
        torch.autograd.grad(GCRN(1, 2, 3)(x, small_graph(9, 20))[0].sum(), x, create_graph=True)


def test_second_derivatives_take_the_plain_path():
    graph, layer = ChebGraph(*random_graph(50, 60), 50), randomised(GCRN(1, 2, 3, "gru"))
    layer.cells.fused = False
    x = torch.randn(1, 2, 50, 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, graph)[0], x, fast_mode=True)


def test_torch_compile_traces_the_plain_path_whole():
    graph, layer, x = small_graph(20, 50), GCRN(2, 8, 3), torch.randn(2, 2, 20, 2)
    torch.testing.assert_close(torch.compile(layer, backend="eager", fullgraph=True)(x, graph), layer(x, graph))
