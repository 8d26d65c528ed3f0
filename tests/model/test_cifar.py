"""The authors' CIFAR-10 nets, held to a slow transcription of their tables."""

import json
import math

import pytest
import torch

import alexnet
from alexnet.errors import UserError
from tests.model.reference import convolve, grid
from tests.support import assert_same_run, read_checkpoint

SMALL = ["data.train_per_class=4", "data.val_per_class=1", "train.batch_size=16", "device=cpu"]


def pool(x, reduce):
    """3×3 with stride 2. The size is rounded up, and a window ends at the edge."""

    def at(row, column):
        return reduce(x[:, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3], (2, 3))

    return grid(at, math.ceil((x.shape[-1] - 3) / 2) + 1)


def lrn(x, size):
    windows = (x[:, max(0, i - size // 2) : i + size // 2 + 1] for i in range(x.shape[1]))
    return x / (1 + 0.001 / size * torch.stack([(w**2).sum(1) for w in windows], 1)) ** 0.75


def local(x, weight, bias):
    side = x.shape[-1]

    def at(row, column):
        return bias[:, row, column] + sum(
            x[:, :, row + i - 1, column + j - 1] @ weight[:, row, column, i, j].T
            for i in range(3)
            for j in range(3)
            if 0 <= row + i - 1 < side and 0 <= column + j - 1 < side
        )

    return grid(at, side)


def slow_logits(weights, x, preset, has_lrn):
    def of(layer):
        return weights[f"{layer}.weight"], weights[f"{layer}.bias"]

    def conv(layer, x, reduce):
        x = convolve(x, *of(layer), padding=2).clamp(min=0)
        if preset == "cifar_local_lrn":
            return lrn(pool(x, reduce), 9) if layer == "conv1" else pool(lrn(x, 9), reduce)
        return pool(lrn(x, 5) if has_lrn else x, reduce)

    def fc(layer, x):
        return x.flatten(1) @ of(layer)[0].T + of(layer)[1]

    x = conv("conv1", x, torch.amax)
    if preset == "cifar_quick":
        x = conv("conv3", conv("conv2", x, torch.mean), torch.mean)
        return fc("fc5", fc("fc4", x).clamp(min=0))
    x = local(conv("conv2", x, torch.amax), *of("local3")).clamp(min=0)
    return fc("fc5", local(x, *of("local4")).clamp(min=0))


@pytest.mark.parametrize(
    ("preset", "has_lrn"),
    [
        ("cifar_quick", False),
        ("cifar_local", False),
        ("cifar_local", True),
        ("cifar_local_lrn", True),
    ],
)
def test_the_logits_and_gradients_are_those_of_the_table(preset, has_lrn, monkeypatch):
    monkeypatch.setattr("alexnet.kernels.fourier.is_quicker", lambda *_: True)
    torch.manual_seed(0)
    net = alexnet.build(preset, 10, normalisation=has_lrn).double()
    for each in net.parameters():  # large enough for the LRN and the biases to matter
        each.data += 0.05 * torch.randn_like(each)
    images = 60 * torch.randn(2, 3, *[net.config.crop_size] * 2, dtype=torch.float64)

    def with_gradients(logits):
        return logits, *torch.autograd.grad(logits.square().sum(), list(net.parameters()))

    expected = with_gradients(slow_logits(dict(net.named_parameters()), images, preset, has_lrn))
    torch.testing.assert_close(with_gradients(net(images)), expected, rtol=1e-9, atol=1e-7)
    fused = with_gradients(alexnet.accelerate(net)(images))
    torch.testing.assert_close(fused, expected, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize(
    ("preset", "widths", "stds", "decays"),
    [
        ("cifar_quick", [32, 32, 64, 64, 10], [1e-4, 0.01, 0.01, 0.1, 0.1], [4, 4, 4, 30, 30]),
        ("cifar_local", [64, 64, 32, 32, 10], [1e-4, 0.01, 0.04, 0.04, 0.01], [0, 0, 4, 4, 4]),
        ("cifar_local_lrn", [64, 64, 64, 32, 10], [1e-4, 0.01, 0.04, 0.04, 0.01], [0, 0, 4, 4, 10]),
    ],
)
def test_each_layer_starts_and_decays_as_the_authors_did(tmp_path, preset, widths, stds, decays):
    """A loss without a gradient leaves only the decay, which `decays` has in thousandths."""
    keys = *SMALL, f"experiment={preset}", "precision=fp64", "train.max_steps=1"
    alexnet.fit(alexnet.configure(*keys, f"run_dir={tmp_path}"), loss=lambda x, _: 0 * x.sum())
    before = list(alexnet.build(preset, 10).double().state_dict().values())
    after = list(read_checkpoint(tmp_path)["model"].values())
    assert [len(each) for each in before[::2]] == widths
    assert [each.std().item() for each in before[::2]] == pytest.approx(stds, rel=0.1)
    assert not any(each.any() for each in after[1::2])
    shrunk = [1e6 * (1 - b.sum() / a.sum()) for a, b in zip(before[::2], after[::2], strict=True)]
    assert shrunk == pytest.approx(decays, abs=1e-6)


@pytest.mark.parametrize(
    ("experiment", "strategies"),
    [
        ("cifar_local_lrn", "split"),
        *(
            pytest.param(each, "split data hybrid pipeline", marks=pytest.mark.slow)
            for each in ("cifar_quick", "cifar_local", "cifar_local_lrn")
        ),
    ],
)
def test_every_strategy_computes_the_same_run(tmp_path, forked_ranks, experiment, strategies):
    keys = *SMALL, f"experiment={experiment}", "precision=fp64", "train.max_steps=2", "eval.views=1"
    keys += ("model.layers.conv1.std=0.01",)  # or the maps would be too small for the LRN to matter
    for each in ("single", *strategies.split()):
        alexnet.fit(alexnet.configure(*keys, f"parallel={each}", f"run_dir={tmp_path / each}"))
        assert_same_run(tmp_path / each, tmp_path / "single", tolerance=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "multiply_adds"), [("cifar_quick", 12_354_176), ("cifar_local", 18_517_248)]
)
def test_the_commands_take_them(tmp_path, run_command, experiment, multiply_adds):
    run_command("train", *SMALL, f"experiment={experiment}", "train.epochs=1", "run_dir=run")
    checkpoint = "checkpoint=run/last.pt"
    layers = json.loads(run_command("summary", checkpoint, "format=json").stdout)["layers"]
    assert sum(each["multiply_adds"] for each in layers) == multiply_adds

    run_command("visualize", checkpoint, "count=2", "output=figures")
    assert len(list(tmp_path.glob("figures/features/*.png"))) == 3 + (experiment == "cifar_local")
    assert "Probability" in run_command("predict", checkpoint, "images=figures/kernels.png").stdout
    run_command("export", checkpoint, "output=shared")
    (exported,) = tmp_path.glob("shared/*.safetensors")
    assert list(tmp_path.glob("shared/*.onnx"))
    run_command("evaluate", f"checkpoint={exported}", "run_dir=scored")
    ours, theirs = (
        json.loads((tmp_path / f"{n}/metrics.json").read_text()) for n in ("scored", "run")
    )
    assert ours["top1_error"] == theirs["top1_error"]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("model.widths.fc6=8", "leave model.widths out"),
        ("model.layers.conv2.kind=fc", "model.layers.conv2.pool"),
        ("+model.layers.fc5.width=3", "takes no width"),
        ("model.layers.conv2.width=0", "model.layers.conv2.width"),
        ("model.crossings=[]", "reads all columns"),
        ("model.crop_size=8", "leaves nothing"),
        ("recipe.decay_multipliers=[1,2]", "each of conv1, conv2, conv3, fc4, fc5"),
    ],
)
def test_a_mistake_in_the_table_is_named(key, cause):
    with pytest.raises(UserError, match=cause):
        alexnet.fit(alexnet.configure("experiment=cifar_quick", key))
