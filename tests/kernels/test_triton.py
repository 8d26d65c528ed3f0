"""The Triton kernels: on a GPU if there is one, and otherwise in Triton's interpreter."""

import copy
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

import alexnet
from alexnet.errors import UserError, fall_back
from alexnet.kernels import acceleration, fused
from alexnet.kernels.acceleration import accelerate, agreed_kernels, describe_kernels
from alexnet.kernels.check import check_block
from alexnet.kernels.fused import BlockSpec, FusedBlock
from alexnet.launch.environment import RankInfo
from alexnet.launch.processes import launch
from alexnet.model.layers import Block
from alexnet.reports import diagnosis
from tests.conftest import ROOT
from tests.model.nets import WIDTHS, draw, gradients, narrow
from tests.support import read_losses, train_small

pytest.importorskip("triton")
pytestmark = pytest.mark.kernels

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LOUD = {"lrn_alpha": 2e-3, "spatial_alpha": 1e-2}  # the norms then halve some maps
RARER_NETS = [
    {"columns": 1, "widths": {"conv1": 3, "conv2": 139}, "crop_size": 67},
    {"columns": 8, "widths": dict.fromkeys(WIDTHS, 24), "crossings": ["conv2"], "crop_size": 67},
    {"preset": "caffe", "spatial_alpha": 0, "crop_size": 67},
    {"preset": "torchvision", "crop_size": 68},
]
BLOCKS = [f"after_conv{number}" for number in range(1, 6)]


def fuse(block, channels, **changes):
    convolution = nn.Conv2d(1, channels, 1, device=DEVICE)
    nn.init.zeros_(convolution.bias)
    return FusedBlock(replace(BlockSpec.of(block), **changes), convolution)


def output_and_gradient(block, x):
    x = x.to(DEVICE).requires_grad_()
    output = block(x)
    weights = torch.arange(output.numel(), device=DEVICE).view(output.shape) % 7 - 3
    return output, *torch.autograd.grad(output, x, weights.to(output.dtype))


def assert_near(found, expected, tolerance=1e-3):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.double() - theirs).norm() < tolerance * theirs.double().norm()


@pytest.mark.parametrize(
    "keys",
    [
        {"crop_size": 75},  # conv1's last row and column are in no pool
        {"preset": "paper", "spatial_alpha": 0, "crop_size": 72},
        {"widths": {"conv1": 4, "conv2": 2}, "overlapping_pooling": False},
        *(pytest.param(each, marks=pytest.mark.slow) for each in RARER_NETS),
    ],
)
def test_a_step_s_gradients_match_the_plain_layers(keys, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    plain = narrow(**LOUD | keys, dropout=0).to(DEVICE)
    quick = accelerate(copy.deepcopy(plain).float(), kernels="triton")
    assert describe_kernels(quick) == dict.fromkeys(BLOCKS, "triton")
    assert list(quick.state_dict()) == list(plain.state_dict())
    images = draw(plain, 3).to(DEVICE)
    found, expected = quick(images), plain(images)
    assert_near([found, *gradients(quick, found)], [expected, *gradients(plain, expected)])


@pytest.mark.parametrize("name", ["after_conv1", "after_conv2"])
def test_a_gpu_s_small_tiles_fit_together(name, monkeypatch):
    monkeypatch.setattr(fused, "INTERPRETED_ROWS", 64)
    block = getattr(narrow(), name)
    torch.manual_seed(0)
    check_block(fuse(block, 6), block, (2, 6, 7, 7), DEVICE, torch.float32)


@pytest.mark.parametrize("name", ["after_conv1", "after_conv2", "after_conv5"])
def test_ties_in_a_pool_go_to_the_first(name):
    block = getattr(narrow(), name)
    x = torch.tensor([3.0, 0, -3, 90, 3, 3])[:, None, None].repeat(1, 1, 11, 11)
    assert_near(output_and_gradient(fuse(block, 6), x), output_and_gradient(block, x.double()))


@pytest.mark.parametrize("name", ["after_conv1", "after_conv2"])
def test_fp16_takes_activations_whose_squares_it_cannot_hold(name):
    block = getattr(narrow(), name)
    torch.manual_seed(0)
    x = (1000 * torch.randn(2, 10, 9, 9)).half()
    found, expected = output_and_gradient(fuse(block, 10), x), output_and_gradient(block, x)
    assert_near(found, expected)


@pytest.mark.parametrize("name", ["after_conv1", "after_conv2", "after_conv3"])
def test_a_nan_is_passed_on(name):
    x = torch.ones(1, 4, 5, 5, device=DEVICE)
    x[0, 0, 1, 1] = torch.nan
    assert fuse(getattr(narrow(), name), 4)(x)[0, 0].isnan().any()


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [
        (torch.float16, 16),
        pytest.param(torch.float32, 256, marks=pytest.mark.slow),
        pytest.param(torch.float16, 256, marks=pytest.mark.slow),
        pytest.param(torch.bfloat16, 256, marks=[pytest.mark.slow, pytest.mark.bf16]),
    ],
)
def test_the_start_up_check_passes_the_kernels_and_no_other_mathematics(dtype, channels):
    block, shape = narrow().after_conv2, (2, channels, 7, 7)
    check_block(fuse(block, channels), block, shape, DEVICE, dtype)
    for fault in (
        {"spatial_alpha": 0.0},
        {"columns": 1},
        {"lrn_alpha": 2.5e-5},
        {"spatial_alpha": 5e-5},
    ):
        with pytest.raises(ArithmeticError):
            check_block(fuse(block, channels, **fault), block, shape, DEVICE, dtype)


def test_the_start_up_check_sees_a_wrong_gradient_behind_a_right_output():
    block = narrow().after_conv1
    with pytest.raises(ArithmeticError, match="gradient"):
        wrong = lambda x: block(x.detach() + 1.1 * (x - x.detach()))  # noqa: E731
        check_block(wrong, block, (2, 12, 9, 9), DEVICE, torch.float32)


@pytest.mark.parametrize("side", [6, 7])
def test_the_start_up_check_takes_a_pool_that_rounds_up(side):
    block, shape = Block(pool=torch.nn.MaxPool2d(3, 2, ceil_mode=True)), (2, 4, side, side)
    check_block(block, block, shape, DEVICE, torch.float32)
    with pytest.raises(ArithmeticError, match="gradient"):
        wrong = lambda x: block(x.detach() + 1.1 * (x - x.detach()))  # noqa: E731
        check_block(wrong, block, shape, DEVICE, torch.float32)


def test_a_block_that_fails_takes_the_plain_layers(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    real = BlockSpec.of
    monkeypatch.setattr(BlockSpec, "of", lambda block: replace(real(block), spatial_alpha=0.0))
    plain = narrow(crop_size=67, dtype=torch.float32).to(DEVICE).eval()
    quick = accelerate(copy.deepcopy(plain), kernels="triton")
    assert set(BLOCKS) - set(describe_kernels(quick)) == {"after_conv2"}
    assert "Going without the Triton kernels for after_conv2" in caplog.text
    assert "after_conv2 is not fused" in caplog.text and "alexnet.doctor" in caplog.text
    images = draw(plain, 2).to(DEVICE)
    assert_near([quick(images)], [plain(images)])


@pytest.mark.parametrize(
    ("preset", "keys", "kernels", "warns"),
    [
        ("tiny", {"activation": "tanh"}, "triton", True),
        ("tiny", {"activation": "tanh"}, "plain", False),
        ("tiny", {"activation": "tanh", "normalisation": False}, "triton", False),
        ("cifar_local_lrn", {}, "triton", False),  # which nothing could fuse
    ],
)
def test_norms_that_no_kernel_covers_bring_a_warning_only_with_a_remedy(
    preset, keys, kernels, warns, caplog
):
    net = accelerate(alexnet.build(preset, 10, **keys).to(DEVICE), kernels=kernels)
    assert describe_kernels(net) == {}
    assert ["train.compile=true" in each for each in caplog.messages] == [True] * warns


@pytest.mark.parametrize("strategy", ["single", pytest.param("split", marks=pytest.mark.slow)])
def test_a_run_follows_the_plain_one_and_records_its_kernels(small_run, tmp_path, strategy):
    kernels = [f"device={DEVICE.type}", "precision=fp32", "train.kernels=triton"]
    ranks = [f"parallel={strategy}", "parallel.backend=gloo"]
    recorded = train_small(tmp_path, *kernels, *ranks, "train.max_steps=2")["routes"]
    assert {recorded[name] for name in ("input", *BLOCKS)} == {"triton"}
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[:2], rel=1e-4)


def test_a_fallback_on_one_rank_is_shown_and_recorded(caplog):
    with caplog.at_level("ERROR", "alexnet"), fall_back("a quick kernels"):  # as on a later rank
        raise ArithmeticError("it differs")
    assert "Going without a quick kernels" in caplog.text

    lower, upper = {"input": "triton", "after_conv1": "triton"}, {"after_conv3": "triton"}
    assert agreed_kernels([(0, lower), (1, upper), (0, lower), (1, upper)]) == lower | upper
    assert agreed_kernels([(0, lower), (1, upper), (0, lower), (1, {})]) == lower


def test_without_triton_auto_is_plain_and_asking_for_it_is_refused(monkeypatch):
    monkeypatch.setattr(acceleration, "find_spec", lambda name: None)
    assert acceleration.choose_kernels("auto", DEVICE.type, torch.float32) == "plain"
    with pytest.raises(UserError, match="not installed"):
        acceleration.choose_kernels("triton", DEVICE.type, torch.float32)


@pytest.mark.parametrize(
    ("card", "kernels"), [((6, 0), "plain"), ((7, 0), "triton"), ((7, 5), "triton")]
)
def test_auto_tries_the_kernels_on_a_v100_or_a_t4(monkeypatch, card, kernels):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    assert acceleration.choose_kernels("auto", "cuda", torch.float16) == kernels


def test_the_doctor_launches_a_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "Triton" in dict(diagnosis.checks(ROOT, 60))
    monkeypatch.undo()
    assert "matched the plain layers" in diagnosis.triton_kernels(RankInfo())


@pytest.mark.slow
def test_the_doctor_names_a_missing_compiler(monkeypatch, tmp_path):
    """On a GPU the launch fails for want of the compiler, and on a CPU for want of a driver."""
    for name in ("PATH", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("CC", "TRITON_INTERPRET"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UserError, match="apt install gcc"):
        launch(diagnosis.triton_kernels, 1)


def test_the_doctor_names_missing_headers(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(diagnosis.sysconfig, "get_path", lambda _: tmp_path)
    assert "Python.h: apt install python3." in diagnosis._triton_remedy()


@pytest.mark.slow
def test_at_full_size_they_move_little_and_compile_without_spills():
    command = [sys.executable, ROOT / "scripts/count_kernels.py", "--json"]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    launches = json.loads(output)
    assert {each[f"spilled, sm_{arch}"] for each in launches for arch in (80, 90)} == {0}
    normalising = [each for each in launches if each["place"] in ("after conv1", "after conv2")]
    assert 0 < len(normalising) <= 8
    assert sum(each["MB"] for each in normalising) <= 1500
