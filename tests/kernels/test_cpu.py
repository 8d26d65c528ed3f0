import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from alexnet.kernels import cpu, norms, winograd
from alexnet.kernels.acceleration import accelerate
from alexnet.kernels.local import FastLocallyConnected
from alexnet.model.layers import LocallyConnected
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import local_response_norm
from alexnet.model.presets import configure_model
from tests.model import reference
from tests.model.nets import draw, gradients, narrow, next_masks
from tests.support import assert_same_run, train_small


@pytest.fixture
def calls(monkeypatch):
    """The algorithm of each convolution that took a fast one."""
    names = []

    def note(real, *arguments):
        names.append(real.__name__)
        return real(*arguments)

    for each in (winograd.winograd, winograd.fourier):
        monkeypatch.setattr(winograd, each.__name__, partial(note, each))
    return names


def results(convolve, *arguments):
    output = convolve(*arguments)
    weights = torch.linspace(-1, 2, output.numel()).view(output.shape).sin().to(output.dtype)
    return output, *torch.autograd.grad(output, arguments, weights)


@pytest.mark.parametrize("convolve", [winograd.winograd, winograd.fourier])
@given(st.integers(1, 28), st.sampled_from([3, 5]), st.integers(1, 3), st.integers(1, 3))
def test_it_is_the_stock_convolution(convolve, side, size, groups, images):
    torch.manual_seed(0)
    shapes = (images, 2 * groups, side, side), (3 * groups, 2, size, size), (3 * groups,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    found = results(lambda *each: convolve(*each, groups), *tensors)
    expected = results(lambda *each: F.conv2d(*each, padding="same", groups=groups), *tensors)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 3), st.integers(0, 3))
def test_the_local_layer_without_copies_is_the_plain_one(side, channels, filters, images):
    torch.manual_seed(0)
    layer = LocallyConnected(channels, filters, side).double()
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(images, channels, side, side, dtype=torch.float64, requires_grad=True)
    expected = results(lambda x, *_: layer(x), x, layer.weight, layer.bias)
    assert type(accelerate(layer)) is FastLocallyConnected
    found = results(lambda x, *_: layer(x), x, layer.weight, layer.bias)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("preset", ["original", "paper"])
def test_the_full_size_kernels_match_the_formulas(preset, calls, monkeypatch):
    monkeypatch.setattr(winograd, "LEAST_CHANNELS", -math.inf)
    monkeypatch.setattr(winograd, "LEAST_TILES", 1)
    monkeypatch.setattr(winograd, "LEAST_FOR_FOURIER", 1)
    monkeypatch.setattr(winograd, "MOST_TILES_PER_THREAD", 2)
    monkeypatch.setattr(cpu, "CACHE_BYTES_PER_THREAD", 0)
    net = accelerate(narrow(preset))
    images, keep = draw(net, 3), next_masks(net, 3)
    expected = reference.logits(dict(net.named_parameters()), images, preset, keep)
    found = net(images)
    assert calls == ["fourier", "winograd", "winograd", "winograd"]
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)
    torch.testing.assert_close(
        gradients(net, found), gradients(net, expected), rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(("channels", "side", "size"), [(96, 27, 5), (384, 13, 3)])
def test_fp32_rounds_well_at_full_size_and_bf16_goes_the_stock_way(
    channels, side, size, calls, monkeypatch
):
    monkeypatch.setattr(winograd, "LEAST_CHANNELS", -math.inf)
    torch.manual_seed(0)
    layer = winograd.SameSizeConv2d(channels, 64, size, padding=size // 2, groups=2)
    x = torch.randn(22, channels, side, side).relu()
    exact = F.conv2d(x.double(), layer.weight.double(), layer.bias.double(), 1, "same", 1, 2)
    assert (layer(x) - exact).norm() < 1e-5 * exact.norm()
    with torch.autocast("cpu", torch.bfloat16):
        layer(x)
    assert len(calls) == 1


@pytest.fixture(params=["BLAS", "oneDNN"])
def either_library(request, monkeypatch):
    if request.param == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("This build of PyTorch has no oneDNN.")
    monkeypatch.setattr(cpu, "has_slow_blas", lambda: request.param == "oneDNN")
    monkeypatch.setattr(cpu, "LEAST_PRODUCTS_FOR_ONEDNN", 1)
    torch.manual_seed(0)


def assert_rounds_well_and_repeats(fast, plain, *arguments):
    def outcome(function, dtype):
        return results(function, *(each.to(dtype).requires_grad_() for each in arguments))

    exact = outcome(plain, torch.float64)
    found, again = (outcome(fast, torch.float32) for _ in range(2))
    assert all((a - b).norm() < 1e-5 * b.norm() for a, b in zip(found, exact, strict=True))
    assert all(map(torch.equal, found, again))


@pytest.mark.parametrize("convolve", [winograd.winograd, winograd.fourier])
def test_either_library_gives_the_convolution(convolve, either_library):
    given = [torch.randn(shape) for shape in ((3, 12, 13, 13), (20, 6, 3, 3), (20,))]
    plain = partial(F.conv2d, padding=1, groups=2)
    assert_rounds_well_and_repeats(partial(convolve, groups=2), plain, *given)


def test_either_library_gives_the_lrn(either_library):
    plain = partial(local_response_norm, alpha=1e-4, columns=2)
    fast = norms.FastLocalResponseNorm(1e-4, 2)
    assert_rounds_well_and_repeats(fast, plain, 100 * torch.randn(2, 96, 3, 3))


@pytest.mark.parametrize("batch", [(1,), (5,), (2, 5)])
def test_either_library_gives_the_linear_layer(batch, either_library):
    layer = accelerate(torch.nn.Linear(7, 3))

    def fast(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    given = [torch.randn(shape) for shape in ((*batch, 7), (3, 7), (3,))]
    assert_rounds_well_and_repeats(fast, F.linear, *given)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(given[0]).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("name", "instructions", "expected"),
    [("AMD EPYC", "AVX512", True), ("AMD EPYC", "AVX2", False), ("Intel Xeon", "AVX512", False)],
)
def test_mkl_is_slow_only_on_amd_with_avx512(name, instructions, expected, monkeypatch):
    monkeypatch.setattr(cpu, "cpu_name", lambda: name)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    for library in (torch.backends.mkl, torch.backends.mkldnn):
        monkeypatch.setattr(library, "is_available", lambda: True)
    assert cpu.has_slow_blas.__wrapped__() is expected


@pytest.mark.parametrize(
    ("slow_blas", "threads", "preset", "images", "expected"),
    [
        (False, 2, "original", 128, "fourier winograd winograd winograd"),
        (True, 1, "original", 128, "fourier winograd winograd winograd"),
        (True, 2, "original", 128, "fourier winograd direct direct"),
        (False, 2, "original", 1, "direct direct direct direct"),
        (False, 2, "tiny", 128, "direct direct direct direct"),
        (False, 2, "cifar_local", 128, "fourier"),
    ],
)
def test_only_layers_that_gain_take_a_fast_algorithm(
    slow_blas, threads, preset, images, expected, monkeypatch
):
    monkeypatch.setattr(winograd, "has_slow_blas", lambda: slow_blas)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    net = empty_net(configure_model(preset), "ab")
    chosen = [
        winograd.choose_algorithm(getattr(net, name), images, side)
        for name, side in list(net.config.sides.items())[1:]
        if name.startswith("conv")
    ]
    assert [each.__name__ if each else "direct" for each in chosen] == expected.split()


@given(
    st.integers(1, 4),
    st.integers(33, 50),
    st.integers(1, 2),
    st.sampled_from([0, norms.LONGEST_BAND]),
    st.sampled_from([1, 3, 5, 7, 9, 101]),
)
def test_the_fast_lrn_is_the_plain_one(images, width, columns, longest_band, size):
    torch.manual_seed(0)
    x = (100 * torch.randn(images, width * columns, 3, 3, dtype=torch.float64)).requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(norms, "LONGEST_BAND", longest_band)
        found = results(norms.FastLocalResponseNorm(1e-4, columns, size=size), x)
    expected = results(lambda x: local_response_norm(x, 1e-4, columns, size=size), x)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)


def test_split_matches_single_with_a_fast_algorithm(tmp_path, calls, forked_ranks):
    """conv2 is so wide that it takes one on every processor."""
    wide = ["model.widths={conv1:64,conv2:64}", "train.batch_size=32", "train.epochs=1"]
    for strategy in ("single", "split"):
        train_small(tmp_path / strategy, *wide, "precision=fp64", f"parallel={strategy}")
    assert calls
    assert_same_run(tmp_path / "split", tmp_path / "single", tolerance=1e-9)
