import json

import numpy as np
import pytest
import torch

import alexnet
from alexnet.data.classes import imagenet_classes
from alexnet.inference.published import published_errors
from alexnet.inference.scorecard import describe_scorecard, interval, scorecard
from tests.support import configure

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


def errors(probabilities, labels):
    misses = np.argsort(-probabilities)[:, :5] != labels[:, None]
    return pytest.approx([100 * misses[:, 0].mean(), 100 * misses.all(1).mean()])


@pytest.fixture
def evaluate(run_command, tmp_path):
    def run(*arguments):
        run_command("evaluate", *arguments, "run_dir=out")
        metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
        return metrics, [metrics["top1_error"], metrics["top5_error"]]

    return run


def test_training_reports_the_errors_worked_out_by_hand(trained, dataset):
    metrics = json.loads((trained / "metrics.json").read_text())
    expected = errors(by_hand(trained / "last.pt", dataset.val, 1), dataset.val.labels)
    assert [metrics["top1_error"], metrics["top5_error"]] == expected


def test_ten_views_of_two_nets_on_two_ranks(trained, small_run, dataset, evaluate):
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


def test_a_subset_of_the_classes_is_matched_by_id(trained, dataset, photos, evaluate):
    _, found = evaluate(
        f"checkpoint={trained}/last.pt", "data=folder", f"data.root={photos}", "device=cpu"
    )
    own = dataset.val.labels >= 7
    assert found == errors(
        by_hand(trained / "last.pt", dataset.val, 1)[own], dataset.val.labels[own]
    )


def test_an_unknown_class_is_refused_by_name(trained, photos, run_command):
    next((photos / "val").iterdir()).rename(photos / "val" / "n01440764")
    arguments = [f"checkpoint={trained}/last.pt", "data=folder", f"data.root={photos}"]
    assert "tench" in run_command("evaluate", *arguments, succeeds=False).stderr


def test_a_training_run_s_metrics_are_not_overwritten(trained, run_command):
    arguments = [f"checkpoint={trained}/last.pt", f"run_dir={trained}"]
    assert "holds a training run" in run_command("evaluate", *arguments, succeeds=False).stderr


def test_wilson_interval():
    assert interval(40, 100) == pytest.approx([30.94, 49.80], abs=0.005)


def test_the_published_figure_stands_beside_the_same_protocol_only():
    classes, plain = list(imagenet_classes()), configure().model

    def top1(models, views, images=50_000):
        return (published_errors(models, views, classes, images) or {}).get("top1_error")

    assert [top1([plain], 10), top1([plain], 1), top1([plain] * 5, 10)] == [40.66, 42.55, 38.1]
    assert top1([plain] * 5 + [configure("model=conv6").model] * 2, 10) == 36.7
    assert top1([configure("ablation=no_normalisation").model], 10) == 42.03
    assert top1([plain], 10, images=49_999) is None
    assert top1([configure("model=half").model], 10) is None

    card = scorecard(classes, np.tile([50.0, 20, 9, 0], (1000, 1)), 30 * np.eye(1000, dtype=int))
    metrics = {"top1_error": 40, "top5_error": 18, "views": 10, "nets": 1, "data": "", **card}
    text = describe_scorecard(
        metrics | {"published": published_errors([plain], 10, classes, 50_000)}
    )
    assert "40.00% (95% interval 39.57–40.43); published for AlexNet, 10 views: 40.66%" in text
