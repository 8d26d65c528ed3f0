import csv
import json
import shutil
import tracemalloc
from collections import Counter
from operator import itemgetter

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir

import alexnet
from alexnet import configure
from alexnet.config import cli
from alexnet.data.classes import imagenet_classes
from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError
from alexnet.inference.evaluation import EvaluationConfig
from alexnet.inference.evaluation import evaluate as evaluate_config
from alexnet.inference.scorecard import (
    Predictions,
    describe_scorecard,
    differences,
    interval,
    published_errors,
)
from alexnet.inference.scored_images import open_scored
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.data import forms
from tests.data.forms import photographs
from tests.data.layout import picture
from tests.support import train_small

DATA = ["data.train_per_class=32", "data.val_per_class=3", "device=cpu"]


def by_hand(path, images, views):
    """Probabilities, a view at a time, through the public `load` alone."""
    net, mean = alexnet.load(path), torch.load(path)["mean"][:, 4:72, 4:72]
    whole = torch.from_numpy(np.stack([images.read(i) for i in range(len(images))])).permute(
        0, 3, 1, 2
    )
    crops = [
        whole[..., y : y + 68, x : x + 68] for y, x in [(4, 4), (0, 0), (0, 8), (8, 0), (8, 8)]
    ]
    crops += [crop.flip(3) for crop in crops]
    with torch.no_grad():
        return sum(net(crop - mean).softmax(1) for crop in crops[:views]).numpy() / views


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def errors(probabilities, labels):
    misses = np.argsort(-probabilities)[:, :5] != labels[:, None]
    return pytest.approx([100 * misses[:, 0].mean(), 100 * misses.all(1).mean()])


@pytest.fixture
def evaluate(tmp_path):
    def run(*arguments):
        run_here(tmp_path, "evaluate", *arguments, "run_dir=out")
        metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
        return metrics, [metrics["top1_error"], metrics["top5_error"]]

    return run


def test_training_reports_the_errors_worked_out_by_hand(trained, dataset):
    metrics = json.loads((trained / "metrics.json").read_text())
    expected = errors(by_hand(trained / "last.pt", dataset.val, 1), dataset.val.labels)
    assert [metrics["top1_error"], metrics["top5_error"]] == expected


def test_ten_views_of_two_nets_on_two_ranks(
    trained, small_run, dataset, evaluate, forked_ranks, tmp_path
):
    paths = trained / "last.pt", small_run / "last.pt"
    options = ["eval.views=10", "eval.batch_size=7", "parallel=data", "parallel.world_size=2"]
    metrics, found = evaluate(f"checkpoint=[{paths[0]},{paths[1]}]", *DATA, *options)
    probabilities, labels = (
        sum(by_hand(path, dataset.val, 10) for path in paths),
        dataset.val.labels,
    )
    assert found == errors(probabilities, labels)
    assert (metrics["val_images"], metrics["nets"], metrics["published"]) == (30, 2, None)
    for label, each in enumerate(metrics["per_class"]):
        own = labels == label
        assert [each["top1_error"], each["top5_error"]] == errors(probabilities[own], labels[own])
    pair = metrics["confused"][0]
    true, taken = (dataset.classes.index(pair[key]) for key in ("true", "predicted"))
    assert pair["images"] == ((labels == true) & (probabilities.argmax(1) == taken)).sum()

    rows, ids = read_rows(tmp_path / "out/predictions.csv"), np.array(dataset.classes)
    pairs = list(zip(ids[labels], ids[probabilities.argmax(1)], strict=True))
    assert [(row["true_id"], row["predicted_id"]) for row in rows] == pairs
    assert [row["image"] for row in rows] == list(map(dataset.val.name, range(30)))
    found = [float(row["probability"]) for row in rows]
    assert found == pytest.approx(probabilities.max(1) / 2, abs=1e-4)
    rows = read_rows(tmp_path / "out/confusion.csv")
    assert {(r["true_id"], r["predicted_id"]): int(r["images"]) for r in rows} == Counter(pairs)


def test_a_sweep_s_finished_runs_are_an_ensemble(trained, small_run, dataset, tmp_path):
    for name, run in (("seed=0", trained), ("seed=1", small_run), ("seed=2", small_run)):
        shutil.copytree(run, tmp_path / "sweep" / name)
    (tmp_path / "sweep/seed=2/metrics.json").unlink()
    result = run_here(tmp_path, "evaluate", "checkpoint=sweep", *DATA, "run_dir=out")
    assert "seed=2 is not a finished run" in result.stderr
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    probabilities = sum(by_hand(run / "last.pt", dataset.val, 1) for run in (trained, small_run))
    found = [metrics["top1_error"], metrics["top5_error"]]
    assert metrics["nets"] == 2 and found == errors(probabilities, dataset.val.labels)


def test_an_ensemble_says_in_what_its_nets_differ(trained, tmp_path):
    saved = Checkpoint.load(trained)
    saved.config["seed"] = 1
    assert differences([saved, Checkpoint.load(trained)]) == []
    saved.config["model"]["dropout"], saved.config["recipe"]["lr"] = 0.1, 1.0
    saved.save(tmp_path / "other.pt")
    report = run_here(tmp_path, "evaluate", f"checkpoint=[{trained},other.pt]").stdout
    assert "2 unlike nets" in report and "differ in model.dropout, recipe.lr." in report


def test_a_subset_of_the_classes_is_matched_by_id(trained, dataset, photos, evaluate):
    _, found = evaluate(
        f"checkpoint={trained}/last.pt", "data=folder", f"data.root={photos}", "device=cpu"
    )
    own = dataset.val.labels >= 7
    assert found == errors(
        by_hand(trained / "last.pt", dataset.val, 1)[own], dataset.val.labels[own]
    )


def test_an_unknown_class_is_refused_by_name(trained, photos, tmp_path):
    next((photos / "val").iterdir()).rename(photos / "val" / "n01440764")
    arguments = [f"checkpoint={trained}/last.pt", "data=folder", f"data.root={photos}"]
    assert "tench" in run_here(tmp_path, "evaluate", *arguments, succeeds=False).stderr


def test_a_training_run_s_metrics_are_not_overwritten(trained, tmp_path):
    arguments = [f"checkpoint={trained}/last.pt", f"run_dir={trained}"]
    assert (
        "holds a training run" in run_here(tmp_path, "evaluate", *arguments, succeeds=False).stderr
    )


@pytest.fixture(scope="module")
def own_run(tmp_path_factory, _environment):
    """Trained on train/ with images held out by a seed of its own, beside a labelled test/."""
    folder = tmp_path_factory.mktemp("own")
    forms.lay(folder / "set", photographs("train"), "train/{id}/{n}.jpg")
    forms.lay(folder / "set", photographs("val"), "test/{id}/{n}.jpg")
    keys = [f"data.root={folder}/set", f"data.cache_dir={folder}/cache", "data.subset_seed=1"]
    keys += ["data.holdout=0.25", "data.train_per_class=null", "data.val_per_class=null"]
    train_small(folder / "run", "data=folder", *keys, "train.epochs=1")
    return folder, open_dataset(configure("data=folder", *keys).data, 76)


def evaluation(checkpoint, *overrides):
    with initialize_config_dir(str(cli.CONF), version_base="1.3"):
        raw = compose("evaluate", [f"checkpoint=[{checkpoint}]", "device=cpu", *overrides])
    return cli.structured(EvaluationConfig, raw)


def evaluate_here(config):
    return evaluate_config(config)[0]


def scored(checkpoint, root, cache, *overrides):
    """The checksums of the images that `evaluate` takes."""
    keys = ["data=folder", f"data.root={root}", f"data.cache_dir={cache}", *overrides]
    config = evaluation(checkpoint, *keys)
    dataset = open_scored(config.data, list(map(Checkpoint.load, config.checkpoint)))
    return forms.labelled(dataset, dataset.val)


def test_on_its_own_data_a_net_is_scored_on_what_its_run_held_out(own_run, tmp_path):
    folder, data = own_run
    net, held_out = folder / "run/last.pt", forms.labelled(data, data.val)
    zipped = forms.write(tmp_path / "moved.zip", forms.zipped(forms.files_in(folder / "set/train")))
    for root in (folder / "set/train", zipped):
        assert scored(net, root, tmp_path / "empty") == held_out
    run = json.loads((folder / "run/metrics.json").read_text())

    def found(*keys):
        run_here(tmp_path, "evaluate", f"checkpoint={net}", "run_dir=out", *keys)
        return json.loads((tmp_path / "out/metrics.json").read_text())

    assert itemgetter("top1_error", "val_images")(found()) == (run["top1_error"], 6)
    assert found("data.val_per_class=1")["val_images"] == 3
    assert found("data.val=test")["val_images"] == len(photographs("val"))


def test_a_set_that_the_net_never_saw_is_scored_whole(own_run, tmp_path):
    net = own_run[0] / "run/last.pt"
    others = [p._replace(content=picture()) for p in photographs("train")]
    forms.lay(tmp_path / "set", others, "train/{id}/{n}.jpg")  # with the same names and counts
    assert scored(net, tmp_path / "set/train", tmp_path / "cache") == forms.truth(others)
    forms.lay(tmp_path / "set", others[:7], "test/{id}/{n}.jpg")
    assert scored(net, tmp_path / "set", tmp_path / "cache") == forms.truth(others[:7])


def _net_of(classes, run, path):
    """It likes each class a little less than the one before, whatever the image."""
    saved = torch.load(run / "last.pt")
    saved["model"]["fc8.weight"] = torch.zeros(len(classes), 32)
    saved["model"]["fc8.bias"] = -torch.arange(len(classes)) / 100
    torch.save(saved | {"classes": classes}, path)
    return path


@pytest.mark.parametrize("where", ["{id}", "{label}", "{word}"])
def test_only_the_data_s_classes_may_compete(where, small_run, tmp_path):
    net = _net_of(list(imagenet_classes()), small_run, tmp_path / "net.pt")
    forms.lay(tmp_path / "set", photographs("train"), where + "/{n}.jpg")
    index = {forms.LABELS[each]: [each, word] for each, word in forms.WORDS.items()}
    forms.write(tmp_path / "set/index.json", json.dumps(index) if where == "{word}" else "{}")
    keys = ["data=folder", f"data.root={tmp_path}/set"]
    for switch, expected in (("false", [0, 100, 100]), ("true", [0, 0, 0])):
        found = evaluate_here(evaluation(net, *keys, f"only_data_classes={switch}"))
        errors = {each["id"]: each["top5_error"] for each in found["per_class"]}
        assert errors == dict(zip(forms.LABELS, expected, strict=True))


def test_folders_that_count_a_subset_are_not_taken_for_imagenet_s(small_run, tmp_path):
    net = _net_of(list(imagenet_classes()), small_run, tmp_path / "net.pt")
    for number, photo in enumerate(photographs("train")):
        forms.write(tmp_path / f"set/{number % 3}/{number}.jpg", photo.content)
    keys = ["data=folder", f"data.root={tmp_path}/set"]
    with pytest.raises(UserError, match=r"Nothing shows what these numbers count.*data\.labels"):
        evaluate_here(evaluation(net, *keys))
    listed = forms.write(tmp_path / "order", "\n".join(forms.LABELS))
    found = evaluate_here(evaluation(net, *keys, f"data.labels={listed}"))
    assert [each["id"] for each in found["per_class"]] == list(forms.LABELS)


def test_21841_classes_need_no_square_of_them():
    true = np.arange(21_841)
    predictions = Predictions(list(map(str, true)), [], true, true[::-1], true, true > 0, true, [])
    tracemalloc.start()
    predictions.metrics(), predictions.rows_by_pair(), predictions.matrix(limit=20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(true) ** 2 / 4


def test_a_net_of_21841_classes_is_scored_and_their_names_stay_text(small_run, tmp_path):
    classes = ["=1+$x^$", *forms.LABELS, *(f"n9{number:07}" for number in range(21_837))]
    net = _net_of(classes, small_run, tmp_path / "net.pt")
    forms.by_class(tmp_path / "set", photographs("train"))
    run_here(tmp_path, "evaluate", f"checkpoint={net}", "data=folder", "data.root=set", "run_dir=.")
    confused = json.loads((tmp_path / "metrics.json").read_text())["confused"]
    assert confused == [{"true": c, "predicted": classes[0], "images": 8} for c in classes[1:4]]
    for name in ("predictions.csv", "confusion.csv"):
        assert {row["predicted_name"] for row in read_rows(tmp_path / name)} == {"'=1+$x^$"}


def test_the_picture_of_many_classes_has_the_most_confused_and_sums_up_the_rest():
    true = np.array([0, 1, 1, 2, 2, 2, 2, 3, 3, 3])
    predicted = np.array([0, 1, 1, 2, 3, 3, 7, 2, 3, 3])
    predictions = Predictions(list("abcdefgh"), [], true, predicted, true, true > 0, true, [])
    rows, columns, counts = predictions.matrix(limit=2)
    assert (rows, columns, counts.tolist()) == ([2, 3], [2, 3], [[1, 2, 1], [1, 2, 0]])
    rows, columns, counts = predictions.matrix(limit=5)
    assert (rows, columns) == ([0, 1, 2, 3], [0, 1, 2, 3, 7])
    assert counts.shape == (4, 5) and (counts.sum(), counts.trace()) == (10, 6)


def test_wilson_interval():
    assert interval(40, 100) == pytest.approx([30.94, 49.80], abs=0.005)


def test_the_published_figure_stands_beside_the_same_protocol_only():
    classes, plain = list(imagenet_classes()), configure().model

    def top1(models, views, images=50_000):
        return (published_errors(models, views, classes, images) or {}).get("top1_error")

    assert [top1([plain], 10), top1([plain], 1), top1([plain] * 5, 10)] == [40.66, 42.34, 38.1]
    assert published_errors([plain], 1, classes, 50_000)["top5_error"] == 19.58
    assert top1([plain] * 5 + [configure("model=conv6").model] * 2, 10) == 36.7
    assert top1([configure("ablation=no_normalisation").model], 10) == 42.03
    assert top1([plain], 10, images=49_999) is None
    assert top1([configure("model=half").model], 10) is None

    true, place = np.divmod(np.arange(50_000), 50)
    predicted = np.where(place < 20, 999 - true, true)
    card = Predictions(
        classes, [], true, predicted, np.ones(50_000), place >= 9, true, []
    ).metrics()
    metrics = {"views": 10, "nets": 1, "net": "", "data": "", "nets_differ_in": [], **card}
    metrics |= {"column": None, "training_images": 0, "only_data_classes": False}
    text = describe_scorecard(
        metrics | {"published": published_errors([plain], 10, classes, 50_000)}
    )
    assert "40.00% (95% interval 39.57–40.43); published for AlexNet, 10 views: 40.66%" in text
