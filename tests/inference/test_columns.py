"""Looking into the columns: silencing all but one, and the patches that excite each unit."""

import csv
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import alexnet
from alexnet.data.loader import stacked
from alexnet.inference.features import only_column
from alexnet.inference.figures import PATCH_SIDE, strongest_patches
from alexnet.model.layers import LocallyConnected
from alexnet.model.nets import new_net
from alexnet.model.receptive_fields import receptive_fields
from alexnet.model.tracing import trace_alexnet
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here

WIDTHS = "model.widths={conv1:16,conv2:16,conv3:16,conv4:16,conv5:16,fc6:32,fc7:32}"
NARROW = ["model=tiny", "model.crop_size=68", WIDTHS]


def random_net(*keys):
    torch.manual_seed(0)
    return new_net(alexnet.configure(*keys).model, list("abc")).double().eval()


def silence_with_hooks(net, column):
    """Zero the other columns' outputs as the net runs."""

    def silence(_module, _inputs, output):
        is_own = torch.arange(output.shape[1]) * net.config.columns // output.shape[1] == column
        return output * is_own.view(-1, *[1] * (output.dim() - 2))

    kinds = nn.Conv2d | nn.BatchNorm2d | LocallyConnected | nn.Linear
    for module in [each for each in net.modules() if isinstance(each, kinds)][:-1]:
        module.register_forward_hook(silence)
    return net


@torch.no_grad()
@pytest.mark.parametrize(
    ("keys", "column"),
    [
        (NARROW, 0),
        ([*NARROW, "model.crossings=[]", "model.batch_norm=true"], 1),
        ([*NARROW, "model.columns=4", "model.crossings=[conv2,conv5]"], 2),
        ([*NARROW, "model.columns=8", "model.activation=tanh"], 7),
        (["experiment=cifar_local_lrn"], 1),
    ],
)
def test_a_column_s_weights_give_the_net_with_the_others_silenced(keys, column):
    net, reference = random_net(*keys), silence_with_hooks(random_net(*keys), column)
    images = 50 * torch.randn(2, 3, *[net.config.crop_size] * 2).double()
    whole = net(images)
    net.load_state_dict(only_column(net.state_dict(), net.config, column))
    torch.testing.assert_close(net(images), reference(images))
    assert not net(images).allclose(whole)


@pytest.mark.parametrize("parallel", ["single", pytest.param("split", marks=pytest.mark.slow)])
def test_evaluate_scores_one_column(trained, dataset, tmp_path, forked_ranks, parallel):
    words = f"checkpoint={trained}", "column=1", f"parallel={parallel}", "run_dir=out"
    assert "Only column 1 is active" in run_here(tmp_path, "evaluate", *words).stdout
    inputs = alexnet.Classifier(trained).inputs(stacked(dataset.val, range(30)))
    best = silence_with_hooks(alexnet.load(trained), 1)(inputs).softmax(1).max(1)
    with (tmp_path / "out/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["predicted_id"] for row in rows] == [dataset.classes[n] for n in best.indices]
    found = [float(row["probability"]) for row in rows]
    assert found == pytest.approx(best.values.tolist(), abs=1e-4)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["column"] == 1


@pytest.mark.parametrize(
    "keys",
    [
        ["model=tiny"],
        ["model=torchvision", WIDTHS],
        ["experiment=cifar_local"],
    ],
)
def test_a_receptive_field_holds_the_pixels_that_an_output_depends_on(keys):
    net = random_net(*keys, "model.activation=tanh")
    for block in list(net.modules()):  # a max pool would pass the gradient to one input only
        if isinstance(pool := getattr(block, "pool", None), nn.MaxPool2d):
            block.pool = nn.AvgPool2d(pool.kernel_size, pool.stride, ceil_mode=pool.ceil_mode)
    image = torch.zeros(1, 3, *[net.config.crop_size] * 2).double().requires_grad_()
    outputs = {}
    for layer in net.config.sides:
        net.get_submodule(layer).register_forward_hook(lambda m, _, y: outputs.update({m: y}))
    net(image)
    for layer, side in net.config.sides.items():
        output = outputs[net.get_submodule(layer)][0, 0, side // 2, 0]
        (gradient,) = torch.autograd.grad(output, image, retain_graph=True)
        rows = gradient[0].abs().sum((0, 2)).nonzero()
        size, stride, margin = receptive_fields(net.config, trace_alexnet(net.config, 2))[layer]
        top = side // 2 * stride - margin
        assert (rows.min(), rows.max() + 1) == (max(top, 0), min(top + size, image.shape[2]))


def test_a_unit_s_patches_are_where_it_responds_most(trained, dataset, tmp_path):
    saved = Checkpoint.load(trained)
    saved.model["conv1.bias"] = torch.tensor([0.0] * 11 + [-1e9])  # the last unit never responds
    saved.save(tmp_path / "net.pt")
    classifier, images = alexnet.Classifier(tmp_path / "net.pt"), dataset.train
    pixels = stacked(images, range(len(images)))  # ten batches
    maps = classifier.features(classifier.inputs(pixels), "conv1")["conv1"]
    crops = F.pad(pixels[:, 4:72, 4:72].permute(0, 3, 1, 2), (0, 3, 0, 3), value=128)
    patches = strongest_patches(classifier, images, "conv1")
    for unit in (0, 7):
        for patch, image in zip(patches[unit], maps[:, unit].amax((1, 2)).topk(9)[1], strict=True):
            top, left = 4 * np.array(divmod(int(maps[image, unit].argmax()), 16))
            window = crops[None, image, :, top : top + 11, left : left + 11].float()
            expected = F.interpolate(window, PATCH_SIDE, mode="bilinear")[0]
            torch.testing.assert_close(patch.float(), expected, atol=2, rtol=0)
    assert (patches[11] == 255).all()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["evaluate", "column=2"], "column=2 is not one of: 0, 1"),
        (["evaluate", "parallel.micro_batches=2"], "no effect"),
        (["visualize", "figures=[patches]", "layer=fc7"], "not one of: conv1, conv2"),
        (["visualize", "figures=[kernels]", "layer=conv3"], "layer would have no effect"),
        (["visualize", "figures=[patches]", "count=3"], "count would have no effect"),
        (["visualize", "figures=[top5]", "image=a.png"], "image would have no effect"),
        (["export", "data.cache_dir=cache"], "only int8"),
    ],
)
def test_a_key_that_cannot_act_is_refused(trained, tmp_path, words, cause):
    assert cause in run_here(tmp_path, *words, f"checkpoint={trained}", succeeds=False).stderr
