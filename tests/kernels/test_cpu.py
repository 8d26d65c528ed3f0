from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from alexnet.kernels import cpu, fourier, norms, winograd
from alexnet.kernels.acceleration import accelerate
from alexnet.kernels.local import FastLocallyConnected
from alexnet.model.layers import LocallyConnected
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import local_response_norm, spatial_norm
from alexnet.model.presets import configure_model
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.layers import InputShardedLinear
from tests.model import reference
from tests.model.nets import draw, gradients, narrow, next_masks
from tests.support import assert_same_run, train_small


@pytest.fixture
def calls(monkeypatch):
    """The type of each convolution that took the Fourier transform."""
    types, real = [], fourier.fourier
    monkeypatch.setattr(
        fourier, "fourier", lambda x, *rest: types.append(x.dtype) or real(x, *rest)
    )
    return types


def results(convolve, *arguments):
    output = convolve(*arguments)
    weights = torch.linspace(-1, 2, output.numel()).view(output.shape).sin().to(output.dtype)
    return output, *torch.autograd.grad(output, arguments, weights)


@given(st.integers(1, 28), st.sampled_from([1, 3, 5, 7]), st.integers(1, 3), st.integers(1, 3))
def test_it_is_the_stock_convolution(side, size, groups, images):
    torch.manual_seed(0)
    shapes = (images, 2 * groups, side, side), (3 * groups, 2, size, size), (3 * groups,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    found = results(lambda *each: fourier.fourier(*each, groups), *tensors)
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
    monkeypatch.setattr(fourier, "is_quicker", lambda *_: True)
    monkeypatch.setattr(cpu, "CACHE_BYTES_PER_THREAD", 0)
    net = accelerate(narrow(preset))
    images, keep = draw(net, 3), next_masks(net, 3)
    expected = reference.logits(dict(net.named_parameters()), images, preset, keep)
    found = net(images)
    assert len(calls) == 4
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)
    torch.testing.assert_close(
        gradients(net, found), gradients(net, expected), rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(("channels", "side", "size"), [(96, 27, 5), (384, 13, 3)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-2)])
def test_the_transform_rounds_well_at_full_size(channels, side, size, dtype, error):
    torch.manual_seed(0)
    x, weight = (
        torch.randn(4, channels, side, side).relu(),
        torch.randn(32, channels // 2, size, size),
    )

    def outcome(convolve, dtype):
        given = (each.to(dtype).requires_grad_() for each in (x, weight, torch.zeros(32)))
        return results(partial(convolve, groups=2), *given)

    exact = outcome(partial(F.conv2d, padding="same"), torch.float64)
    found = outcome(fourier.fourier, dtype)
    assert (found[0] - exact[0]).norm() < error * exact[0].norm()
    assert all(
        (a - b).norm() < 3 * error * b.norm() for a, b in zip(found[1:3], exact[1:3], strict=True)
    )


@pytest.mark.parametrize(
    ("is_amd", "dtype", "expected"),
    [(True, torch.bfloat16, [torch.bfloat16]), (False, torch.bfloat16, []), (True, torch.half, [])],
)
def test_half_precision_is_transformed_only_where_that_was_found_quicker(
    is_amd, dtype, expected, calls, monkeypatch
):
    monkeypatch.setattr(fourier, "is_quicker", lambda *_: True)
    monkeypatch.setattr(fourier, "is_amd_with_avx512", lambda: is_amd)
    layer = fourier.SameSizeConv2d(4, 4, 3, padding=1)
    with torch.autocast("cpu", dtype):
        output = layer(torch.randn(2, 4, 5, 5))
    output.sum().backward()
    assert (calls, output.dtype, layer.weight.grad.dtype) == (expected, dtype, torch.float32)


@pytest.mark.parametrize(
    "layer", [norms.FastLocalResponseNorm(1e-4, 2), norms.FastSpatialNorm(4e-5)]
)
def test_the_norms_round_well_in_bf16(layer):
    torch.manual_seed(0)
    x = (100 * torch.randn(2, 96, 9, 9)).bfloat16()
    found, exact = (results(layer, each.requires_grad_()) for each in (x.clone(), x.double()))
    assert all((a - b).norm() < 1e-2 * b.norm() for a, b in zip(found, exact, strict=True))


@pytest.fixture(params=["BLAS", "oneDNN"])
def either_library(request, monkeypatch):
    if request.param == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("This build of PyTorch has no oneDNN.")
    monkeypatch.setattr(cpu, "is_amd_with_avx512", lambda: request.param == "oneDNN")
    torch.manual_seed(0)


def assert_rounds_well_and_repeats(fast, plain, *arguments):
    def outcome(function, dtype):
        return results(function, *(each.to(dtype).requires_grad_() for each in arguments))

    exact = outcome(plain, torch.float64)
    found, again = (outcome(fast, torch.float32) for _ in range(2))
    assert all((a - b).norm() < 1e-5 * b.norm() for a, b in zip(found, exact, strict=True))
    assert all(map(torch.equal, found, again))


def test_either_library_gives_the_convolution(either_library):
    given = [torch.randn(shape) for shape in ((24, 48, 13, 13), (40, 24, 3, 3), (40,))]
    plain = partial(F.conv2d, padding=1, groups=2)
    assert_rounds_well_and_repeats(partial(fourier.fourier, groups=2), plain, *given)


def took_winograd(maps):
    return maps.grad_fn.name() != "ConvolutionBackward0"


@pytest.mark.parametrize(("preset", "side"), [("original", 84), ("caffe", 87), ("torchvision", 83)])
@pytest.mark.parametrize("threads", [1, 2, 8])
def test_winograd_s_conv1_is_the_plain_one(preset, side, threads, monkeypatch):
    monkeypatch.setattr(winograd, "is_quicker", lambda *_: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    net = narrow(preset, crop_size=side)
    images, layer = draw(net, 3), net.conv1
    expected = results(lambda *_: layer(images), layer.weight, layer.bias)
    accelerate(net)
    found = results(lambda *_: layer(images), layer.weight, layer.bias)
    assert took_winograd(found[0])
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-9)


def test_either_library_gives_conv1(either_library):
    layer = accelerate(narrow(widths={"conv1": 96}, crop_size=224)).conv1
    images = 70 * torch.randn(16, 3, 224, 224)

    def fast(weight, bias):
        maps = torch.func.functional_call(layer, {"weight": weight, "bias": bias}, images)
        assert took_winograd(maps)
        return maps

    def plain(weight, bias):
        return F.conv2d(F.pad(images.double(), (0, 3, 0, 3)), weight, bias, 4)

    assert_rounds_well_and_repeats(fast, plain, torch.randn(96, 3, 11, 11), torch.randn(96))


def test_conv1_stays_direct_where_winograd_would_be_wrong(monkeypatch):
    monkeypatch.setattr(winograd, "is_quicker", lambda *_: True)
    whole, ragged = (accelerate(narrow(crop_size=side).float()) for side in (84, 88))
    images = draw(whole, 2, torch.float32)
    assert took_winograd(whole.conv1(images))
    assert not took_winograd(ragged.conv1(draw(ragged, 2, torch.float32)))
    with torch.autocast("cpu", torch.bfloat16):
        assert not took_winograd(whole.conv1(images))
    assert not took_winograd(whole.conv1(images.requires_grad_()))


def test_the_spatial_norm_rounds_well_in_fp32():
    plain, fast = partial(spatial_norm, alpha=4e-5), norms.FastSpatialNorm(4e-5)
    assert_rounds_well_and_repeats(fast, plain, 100 * torch.randn(2, 8, 9, 7))


@pytest.mark.parametrize("channels", [96, 256])
@pytest.mark.parametrize("size", [1, 5, 9, 101])
def test_either_library_gives_the_lrn(either_library, channels, size):
    plain = partial(local_response_norm, alpha=1e-4, columns=2, size=size)
    fast = norms.FastLocalResponseNorm(1e-4, 2, size=size)
    assert_rounds_well_and_repeats(fast, plain, 100 * torch.randn(2, channels, 3, 3))


@pytest.mark.parametrize("batch", [(1,), (5,), (2, 5)])
def test_either_library_gives_the_linear_layer(batch, either_library):
    layer = accelerate(torch.nn.Linear(700, 30))

    def fast(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)

    given = [torch.randn(shape) for shape in ((*batch, 700), (30, 700), (30,))]
    assert_rounds_well_and_repeats(fast, F.linear, *given)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(given[0]).dtype == torch.bfloat16


def test_a_last_layer_that_ranks_share_gets_the_same_library(either_library):
    whole, shared = torch.nn.Linear(700, 30), InputShardedLinear(700, 30)
    shared.load_state_dict(whole.state_dict())
    shared.ranks, x = Ranks(torch.device("cpu")), torch.randn(5, 700)
    assert accelerate(shared).linear is cpu.fast_linear
    found, expected = (
        results(lambda *_, layer=layer: layer(x), *layer.parameters()) for layer in (shared, whole)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("name", "instructions", "expected"),
    [("AMD EPYC", "AVX512", True), ("AMD EPYC", "AVX2", False), ("Intel Xeon", "AVX512", False)],
)
def test_mkl_is_slow_only_on_amd_with_avx512(name, instructions, expected, monkeypatch):
    monkeypatch.setattr(cpu, "cpu_name", lambda: name)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    for library in (torch.backends.mkl, torch.backends.mkldnn):
        monkeypatch.setattr(library, "is_available", lambda: True)
    assert cpu.is_amd_with_avx512.__wrapped__() is expected


def test_the_products_setting_is_put_back_after_a_fault(either_library):
    before = torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision
    with pytest.raises(RuntimeError), cpu.quick_products():
        torch.ones(2, 3) @ torch.ones(2, 3)
    after = torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision
    assert after == before


@pytest.mark.parametrize(
    ("preset", "images", "expected"),
    [
        ("original", 128, "conv2 conv3 conv4 conv5"),
        ("original", 64, "conv2 conv3 conv4 conv5"),
        ("original", 10, ""),
        ("tiny", 128, ""),
        ("cifar_local", 128, "conv2"),
    ],
)
def test_only_layers_that_gain_are_transformed(preset, images, expected):
    net = empty_net(configure_model(preset), "ab")
    sides = list(net.config.sides.items())[1:]
    convolutions = [(name, side) for name, side in sides if name.startswith("conv")]
    chosen = [
        name for name, side in convolutions if fourier.is_quicker(getattr(net, name), images, side)
    ]
    assert chosen == expected.split()


@given(
    st.integers(1, 4),
    st.integers(33, 50),
    st.integers(1, 2),
    st.sampled_from([1, 3, 5, 7, 9, 101]),
)
def test_the_fast_lrn_is_the_plain_one(images, width, columns, size):
    torch.manual_seed(0)
    x = (100 * torch.randn(images, width * columns, 3, 3, dtype=torch.float64)).requires_grad_()
    found = results(norms.FastLocalResponseNorm(1e-4, columns, size=size), x)
    expected = results(lambda x: local_response_norm(x, 1e-4, columns, size=size), x)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)


def test_split_matches_single_with_a_fast_algorithm(tmp_path, calls, forked_ranks, monkeypatch):
    monkeypatch.setattr(fourier, "is_quicker", lambda *_: True)
    for strategy in ("single", "split"):
        train_small(tmp_path / strategy, "train.epochs=1", "precision=fp64", f"parallel={strategy}")
    assert calls
    assert_same_run(tmp_path / "split", tmp_path / "single", tolerance=1e-9)


@pytest.mark.gpu
def test_another_net_keeps_its_memory_format_on_a_gpu():
    """In channels-last maps, torch 2.11 gives this pool wrong gradients there."""
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.AvgPool2d(3, 2, padding=1))
    assert accelerate(net.cuda())[0].weight.is_contiguous()


@pytest.mark.parametrize("preset", ["original", "paper"])
@pytest.mark.parametrize("name", ["after_conv1", "after_conv2", "after_conv5"])
@pytest.mark.parametrize("images", [0, 1, 5])
def test_a_block_in_pieces_is_the_plain_block(preset, name, images, monkeypatch):
    monkeypatch.setattr(cpu, "CACHE_BYTES_PER_THREAD", 2 * 16 * 9 * 9 * 8)  # two images
    torch.manual_seed(0)
    x = (300 * torch.randn(images, 16, 9, 9, dtype=torch.float64)).requires_grad_()
    expected = results(getattr(narrow(preset), name), x)
    found = results(getattr(accelerate(narrow(preset)), name), x)
    assert "InPieces" in found[0].grad_fn.name()
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)


def test_the_images_get_their_gradient_through_the_fast_layers():
    plain, fast = narrow("original").eval(), accelerate(narrow("original")).eval()
    images = draw(plain, 2).requires_grad_()
    torch.testing.assert_close(results(fast, images), results(plain, images), rtol=1e-9, atol=1e-12)


class ShiftedReLU(torch.nn.ReLU):
    def forward(self, x):
        return super().forward(x) - 1


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("pool", torch.nn.MaxPool2d(3, 1)),
        ("pool", torch.nn.MaxPool2d(3, 2, 1)),
        ("activation", ShiftedReLU()),
    ],
)
def test_a_block_with_a_layer_of_the_user_s_runs_that_layer(name, layer):
    plain, fast = narrow("original"), accelerate(narrow("original"))
    for net in (plain, fast):
        setattr(net.after_conv5, name, layer)
    x = torch.randn(2, 4, 9, 9, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(results(fast.after_conv5, x), results(plain.after_conv5, x))
