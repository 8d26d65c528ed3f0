"""Finding the images that a net gets wrong, and keeping track of which image is which."""

import csv
import json

import numpy as np
import pytest

import alexnet
from alexnet.inference import figures
from tests.commands.here import run_here


def evaluated(folder, trained):
    printed = run_here(
        folder, "evaluate", f"checkpoint={trained}", "data.root=photos", "run_dir=out"
    )
    with (folder / "out/predictions.csv").open() as file:
        return list(csv.DictReader(file)), printed


def test_each_prediction_has_its_path_and_its_true_class_s_probability(trained, photos, tmp_path):
    rows, printed = evaluated(tmp_path, trained)
    classifier = alexnet.Classifier(trained)
    for row in rows:
        assert row["path"] == f"val/{row['true_id']}/{row['image']}"
        found = {e.id: e.probability for e in classifier.predict(photos / row["path"], top=10)}
        assert float(row["true_probability"]) == pytest.approx(found[row["true_id"]], rel=1e-3)
    assert len(rows) == 9 and "unbalanced" not in printed.stdout + printed.stderr


def test_the_mistakes_are_the_images_with_the_highest_loss(trained, photos, tmp_path, monkeypatch):
    rows, _ = evaluated(tmp_path, trained)
    worst = sorted(rows, key=lambda row: float(row["true_probability"]))[:3]
    shown, draw = [], figures.draw_top5

    def note(classifier, dataset, chosen, *rest):
        shown.extend(map(dataset.val.name, chosen))
        draw(classifier, dataset, chosen, *rest)

    monkeypatch.setattr(figures, "draw_top5", note)
    keys = (
        f"checkpoint={trained}",
        "data.root=photos",
        "figures=[mistakes]",
        "count=3",
        "output=out",
    )
    run_here(tmp_path, "visualize", *keys)
    assert shown == [row["image"] for row in worst] and (tmp_path / "out/mistakes.png").exists()


def test_unbalanced_classes_are_shown_and_get_their_mean_error(trained, photos, tmp_path):
    rare = min((photos / "val").iterdir())
    for path in sorted(rare.iterdir())[1:]:
        path.unlink()
    rows, printed = evaluated(tmp_path, trained)
    by_class = {}
    for row in rows:
        by_class.setdefault(row["true_id"], []).append(row["true_id"] != row["predicted_id"])
    expected = 100 * np.mean([np.mean(each) for each in by_class.values()])
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["mean_class_error"] == pytest.approx(expected)
    assert f"mean over the classes {expected:.2f}%" in printed.stdout
    assert f"Validation is unbalanced, with images per class from 1 ({rare.name})" in printed.stderr


def test_a_list_keeps_its_order_and_its_repeats(trained, photos, tmp_path):
    paths = sorted(photos.rglob("*.png"))
    wanted = [paths[5], paths[0], paths[5], paths[8]]
    lines = [
        wanted[0].relative_to(photos),
        "",
        f'"{wanted[1]}"',
        wanted[2].relative_to(tmp_path),
        wanted[3],
    ]
    (photos / "list.TXT").write_text("".join(f"{each}\r\n" for each in lines), "utf-8-sig")
    keys = f"checkpoint={trained}", "images=photos/list.TXT"
    found = json.loads(run_here(tmp_path, "predict", *keys, "format=json").stdout)
    assert [tmp_path / each["image"] for each in found] == wanted
    run_here(tmp_path, "features", *keys, "output=a.npz")
    with np.load(tmp_path / "a.npz") as saved:
        assert [tmp_path / each for each in saved["files"]] == wanted
        expected = alexnet.Classifier(trained).features(wanted, ["fc7"])["fc7"]
        assert saved["fc7"] == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"My photographs\n", "Line 1 of"), ("a.png".encode("utf-16"), "UTF-8")]
)
def test_a_list_with_anything_but_paths_is_refused(trained, tmp_path, content, cause):
    (tmp_path / "list.txt").write_bytes(content)
    keys = f"checkpoint={trained}", "images=list.txt"
    assert cause in run_here(tmp_path, "predict", *keys, succeeds=False).stderr


def test_features_default_to_the_net_s_own_last_hidden_layer(photos, tmp_path):
    printed = run_here(tmp_path, "features", "checkpoint=cifar10", "images=photos", "output=a.npz")
    assert "local4: 9 × " in printed.stdout
