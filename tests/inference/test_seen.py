"""A net knows the images that trained it, and no score counts them."""

import json
import shutil

import pytest
from PIL import Image

from alexnet.errors import UserError
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.data.forms import encode, scene, write
from tests.support import train_small


def lay(folder, numbers):
    for n in numbers:
        write(folder / ("heron", "maple")[n % 2] / f"{n}.png", encode(scene(n), "PNG"))
    return folder


def train(run_dir, root, *keys):
    cache = f"data.cache_dir={run_dir}-cache"
    data = (
        "data=folder",
        f"data.root={root}",
        "data.train_per_class=null",
        "data.val_per_class=null",
    )
    return train_small(run_dir, *data, cache, "train.epochs=1", *keys)


@pytest.fixture(scope="module")
def home(tmp_path_factory, _environment):
    """Run `a` trains on images 0 to 19 and validates on 20 to 29. `b` trains on 24 to 43."""
    home = tmp_path_factory.mktemp("seen")
    for name, first in (("a", 0), ("b", 24)):
        lay(home / f"{name}-photos/train", range(first, first + 20))
        lay(home / f"{name}-photos/val", range(first + 20, first + 30))
        train(home / name, home / f"{name}-photos")
    return home


@pytest.fixture
def score(tmp_path):
    def evaluate(checkpoint, *keys, succeeds=True):
        words = "evaluate", f"checkpoint={checkpoint}", "run_dir=out", *keys
        said = run_here(tmp_path, *words, succeeds=succeeds).stderr
        return json.loads((tmp_path / "out/metrics.json").read_text()) if succeeds else said

    return evaluate


def counts(metrics):
    return metrics["val_images"], metrics["left_out"]


def test_a_typed_root_is_read_afresh_and_scored_without_the_training_images(home, tmp_path, score):
    net, mixed = home / "a/last.pt", lay(tmp_path / "mixed", range(16, 36))
    assert counts(score(net)) == (10, 0)
    assert counts(score(net, "data.root=mixed")) == (16, 4)
    scene(0).resize((80, 80), Image.Resampling.LANCZOS).save(mixed / "heron/small.jpg", quality=60)
    assert counts(score(net, "data.root=mixed")) == (16, 5)
    asked = score(net, "data.root=mixed", "training_images=true")
    assert (asked["val_images"], asked["training_images"]) == (21, 5)


@pytest.mark.parametrize("keys", [["data.val=train"], ["data.root=seen"]])
def test_only_one_key_scores_the_training_images(home, tmp_path, score, keys):
    lay(tmp_path / "seen", range(20))
    refusal = score(home / "a/last.pt", *keys, succeeds=False)
    assert "trained on all 20" in refusal and "training_images=true" in refusal
    assert score(home / "a/last.pt", *keys, "training_images=true")["val_images"] == 20


def test_an_ensemble_leaves_out_what_any_of_its_nets_has_seen(home, score):
    assert counts(score(f"[{home}/a/last.pt,{home}/b/last.pt]")) == (4, 6)


def test_a_net_remembers_through_every_init_from_and_without_any_pack(home, tmp_path, score):
    photos = tmp_path / "photos"
    lay(photos / "train", range(100, 120)), lay(photos / "val", range(16, 26))
    source = home / "a/last.pt"
    for name in ("child", "grandchild"):
        assert counts(train(tmp_path / name, photos, f"train.init_from={source}")) == (6, 4)
        source = tmp_path / name / "last.pt"
    saved = Checkpoint.load(source)
    assert [len(each["digests"]) for each in saved.trained_on] == [20, 20]
    assert sum(each["digests"].nbytes for each in saved.trained_on) <= 16 * 40
    saved.trained_on = [each | {"pack": "gone"} for each in saved.trained_on]
    saved.save(tmp_path / "alone.pt")
    lay(tmp_path / "all", [*range(18, 24), *range(100, 104)])
    found = score("alone.pt", "data.root=all")
    assert counts(found) == (4, 6) and "cannot be told" not in found["data"]


def test_a_run_is_refused_if_its_starting_net_has_seen_all_that_validates(home, tmp_path):
    lay(tmp_path / "photos/train", range(100, 120)), lay(tmp_path / "photos/val", range(4))
    with pytest.raises(UserError, match="trained on all of its validation images"):
        train(tmp_path / "run", tmp_path / "photos", f"train.init_from={home}/a/last.pt")


def test_an_earlier_checkpoint_knows_them_through_its_pack(home, tmp_path, score):
    saved = Checkpoint.load(home / "a/last.pt")
    saved.trained_on = None
    saved.save(tmp_path / "earlier.pt")
    lay(tmp_path / "mixed", range(16, 36))
    assert counts(score("earlier.pt", "data.root=mixed")) == (16, 4)
    saved.config["data"]["cache_dir"] = str(tmp_path / "gone")
    saved.save(tmp_path / "earlier.pt")
    assert "cannot be told" in score("earlier.pt", "data.root=mixed")["data"]


def test_int8_is_measured_by_the_same_rule(home, tmp_path):
    pytest.importorskip("onnxruntime")
    lay(tmp_path / "photos/train", range(100, 120)), lay(tmp_path / "photos/val", range(16, 26))
    keys = f"checkpoint={home}/a/last.pt", "formats=[int8]", "data.root=photos", "output=out"
    run_here(tmp_path, "export", *keys)
    assert "without 4 that the net trained on" in (tmp_path / "out/export.json").read_text()


def test_a_run_outlives_a_change_to_its_photographs(home, tmp_path, score):
    photos = shutil.copytree(home / "a-photos", tmp_path / "photos")
    whole = train(tmp_path / "whole", photos, "train.epochs=2")
    train(tmp_path / "run", photos, "train.epochs=2", "train.max_steps=1")
    (photos / "train/heron/0.png").unlink()
    assert train(tmp_path / "run", photos, "train.epochs=2")["history"] == whole["history"]
    packs = sorted((tmp_path / "run-cache").rglob("*"))
    with pytest.raises(UserError, match="changed"):
        train(tmp_path / "run", photos, "train.epochs=2")
    assert sorted((tmp_path / "run-cache").rglob("*")) == packs
    assert score("run/last.pt")["top1_error"] == whole["top1_error"]
