"""experiment=finetune, and starting from a relative of the 2012 net."""

import pytest
import torch
from PIL import Image

import alexnet
from alexnet import configure
from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.support import SMALL, read_checkpoint, train_small

RELATIVE = ["model.input_std=[2,3,4]", "model.inverted_dropout=true", "model.conv1_padding=2"]


@pytest.fixture(scope="module")
def own(tmp_path_factory, _environment):
    """A folder of three new classes with 8 images each."""
    root = tmp_path_factory.mktemp("own")
    images = open_dataset(configure(*SMALL).data, 76).train
    for index in range(24):
        folder = root / f"mine-{images.labels[index]}"
        folder.mkdir(exist_ok=True)
        Image.fromarray(255 - images.read(index)).save(folder / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def relative(tmp_path_factory, _environment):
    folder = tmp_path_factory.mktemp("relative")
    train_small(folder, *RELATIVE, "train.max_steps=1")
    return folder / "last.pt"


def test_the_experiment_takes_the_net_and_resumes_without_its_file(small_run, own, tmp_path):
    source = tmp_path / "source.pt"
    source.write_bytes((small_run / "last.pt").read_bytes())
    command = ["experiment=finetune", "train.init_from=source.pt", f"data.root={own}", "run_dir=a"]
    command += ["model.widths={fc7:32}", "model.lrn_alpha=0", "ablation=no_dropout", "device=cpu"]
    run_here(tmp_path, "train", *command, "train.max_steps=2")
    source.unlink()
    run_here(tmp_path, "train", *command)
    found, first = Checkpoint.load(tmp_path / "a/last.pt"), Checkpoint.load(small_run / "last.pt")
    assert (found.step, found.classes) == (12, ["mine-0", "mine-1", "mine-2"])
    assert found.config["model"] == first.config["model"] | {"dropout": 0, "lrn_alpha": 0}
    assert found.mean.equal(first.mean)


def test_the_experiment_takes_a_cifar_net_s_table_of_layers(own, tmp_path):
    alexnet.save(source := alexnet.build("cifar_local", classes=10), tmp_path / "source.pt")
    command = ["experiment=finetune", "train.init_from=source.pt", f"data.root={own}", "run_dir=a"]
    run_here(tmp_path, "train", *command, "train.max_steps=0")
    found = alexnet.load(tmp_path / "a")
    assert found.config == source.config and found.local4.weight.equal(source.local4.weight)


def test_a_net_s_transform_is_needed_to_fine_tune_it(tmp_path):
    train_small(tmp_path / "a", "train.max_steps=1", transform=lambda images, step: -images)
    with pytest.raises(UserError, match="was trained with a transform"):
        train_small(tmp_path / "b", f"train.init_from={tmp_path / 'a'}")


def test_the_experiment_needs_a_net(tmp_path):
    with pytest.raises(UserError, match=r"train\.init_from=FILE"):
        train_small(tmp_path, "train.inherit_model=true")


def test_a_relative_brings_its_keys_and_its_mean(relative, own, tmp_path):
    data = ["data.train_per_class=16", "data.val_per_class=1", "train.batch_size=16"]
    run_here(
        tmp_path, "train", f"train.init_from={relative}", *data, "train.max_steps=0", "run_dir=a"
    )
    image = next(own.rglob("*.png"))
    found, expected = (alexnet.Classifier(each) for each in (tmp_path / "a/last.pt", relative))
    assert found.predict(image) == expected.predict(image)


def test_a_relative_s_weights_are_refused_in_another_net(relative, tmp_path):
    with pytest.raises(UserError, match=r"model\.inverted_dropout=True"):
        train_small(tmp_path, f"train.init_from={relative}", *RELATIVE[::2])


@pytest.mark.parametrize(("factor", "strategy"), [(0.25, "single"), (0, "single"), (0.25, "split")])
def test_the_layers_below_fc8_move_by_their_share(tmp_path, forked_ranks, factor, strategy):
    def weights(name, *overrides):
        train_small(tmp_path / name, "precision=fp64", *overrides)
        return read_checkpoint(tmp_path / name)["model"]

    start, whole = weights("start", "train.max_steps=0"), weights("whole", "train.max_steps=1")
    slowed = [f"recipe.lower_layers_rate={factor}", f"parallel={strategy}"]
    for name, found in weights("slowed", "train.max_steps=1", *slowed).items():
        share = 1 if name.startswith("fc8") else factor
        expected = share * (whole[name] - start[name])
        torch.testing.assert_close(found - start[name], expected, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize(("key", "was"), [("recipe.lower_layers_rate", 1.0), ("model.lrn_k", 2.0)])
def test_a_released_run_is_not_resumed_with_a_later_key_changed(small_run, tmp_path, key, was):
    saved, (group, name) = read_checkpoint(small_run), key.split(".")
    saved["config"][group].pop(name, None)
    torch.save(saved, tmp_path / "last.pt")
    with pytest.raises(UserError, match=f"{key}: was {was}, now 0.5"):
        train_small(tmp_path, f"{key}=0.5")


def test_a_net_with_batch_norm_passes_on_its_statistics_and_needs_that_key(tmp_path):
    train_small(tmp_path / "a", "model.batch_norm=true", "train.max_steps=2")
    start = f"train.init_from={tmp_path}/a/last.pt", "train.max_steps=0"
    with pytest.raises(UserError, match=r"model\.batch_norm=true"):
        train_small(tmp_path / "b", *start)
    train_small(tmp_path / "b", *start, "model.batch_norm=true")
    torch.testing.assert_close(*(read_checkpoint(tmp_path / name)["model"] for name in "ab"))
