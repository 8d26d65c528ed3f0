"""Every `model` key changes the net, is refused, or is known to have no effect."""

from dataclasses import replace

import pytest
import torch

import alexnet
from alexnet.errors import UserError
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import net_from_weights
from alexnet.model.presets import configure_model
from alexnet.settings.fields import flatten
from tests.model.nets import WIDTHS

SMALL = {"widths": WIDTHS, "crop_size": 67, "init": {"scale_by_fan_in": True}}
FEW_FILTERS = {"conv1": {"width": 8, "std": 0.1}, "conv2": {"width": 8, "std": 0.1}}
OTHER_VALUES = {
    "activation": lambda old: "tanh" if old == "relu" else "relu",
    "crossings": lambda _: ["conv2"],
    "input_std": lambda _: [2.0, 3.0, 4.0],
    "dropout": lambda _: 0.25,
    "lrn_size": lambda _: 3,
}
# The first two concern the data and the ranks. The others give a net of another shape.
LEFT_OUT = (
    "image_size",
    "columns",
    "name",
    "crop_size",
    "widths",
    "layers",
    "width",
    "kind",
    "pool",
)


def logits(config):
    weights = {name: each.double() for name, each in initial_weights(config, "ab", 0).items()}
    torch.manual_seed(0)
    images = 70 * torch.randn(2, 3, config.crop_size, config.crop_size, dtype=torch.float64)
    return net_from_weights(config, "ab", weights)(images).detach()


def changed(config, key):
    values = group = config.to_dict()
    *path, last = key.split(".")
    for part in path:
        group = group[part]
    other = OTHER_VALUES.get(key, lambda old: not old if isinstance(old, bool) else old + 1)
    group[last] = other(group[last])
    return ModelConfig.from_dict(values)


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("original", SMALL),
        ("original", SMALL | {"batch_norm": True, "activation": "tanh", "dropout": 0}),
        ("original", SMALL | {"columns": 1}),
        ("cifar_quick", {"layers": FEW_FILTERS, "normalisation": True, "dropout": 0.5}),
        ("cifar_local", {"layers": FEW_FILTERS}),
    ],
)
def test_the_unused_keys_are_exactly_those_that_change_nothing(preset, keys):
    config = configure_model(preset, **keys)
    before, without_effect, refused = logits(config), set(), set()
    for key, _ in flatten(config.to_dict()):
        if key.startswith("widths.") or key.rpartition(".")[2] in LEFT_OUT:
            continue
        try:
            if torch.allclose(logits(changed(config, key)), before, rtol=1e-12, atol=0):
                without_effect.add(f"model.{key}")
        except UserError:
            refused.add(f"model.{key}")
    assert without_effect == set(config.unused_keys()) - refused


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("experiment=cifar_quick ablation=no_overlap", "pools always overlap"),
        ("experiment=cifar_quick ablation=one_column", "widths of model=tiny"),
        ("model=original ablation=one_column", "model=half"),
        ("model.batch_norm=true ablation=no_normalisation", "would change nothing"),
        ("experiment=cifar_local model.dropout=0.5", "no hidden fc layer"),
    ],
)
def test_an_ablation_or_a_key_that_would_not_do_as_it_says_is_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        alexnet.configure(*keys.split())


def test_one_column_is_one_of_tiny_s_two_below_the_last_convolution():
    both = configure_model("tiny").widths
    one = alexnet.configure("model=tiny", "ablation=one_column").model
    halves = {name: getattr(both, name) // 2 for name in ("conv1", "conv2", "conv3", "conv4")}
    assert (one.columns, one.widths) == (1, replace(both, **halves))
