"""predict, export and visualize."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageOps

import alexnet
from alexnet.inference.figures import nearest_images
from alexnet.model.config import ModelConfig
from alexnet.model.filters import colourfulness, filter_sheets
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.data.forms import scene, write
from tests.inference.test_evaluate import DATA, by_hand
from tests.support import train_small


def test_predict_names_five_classes_and_goes_on_after_a_bad_file(
    trained, dataset, photos, tmp_path
):
    (photos / "broken.jpg").write_bytes(b"not a picture")
    result = run_here(
        tmp_path, "predict", f"checkpoint={trained}/last.pt", f"images={photos}", "format=json"
    )
    broken, *others = json.loads(result.stdout)
    assert "broken.jpg" in broken["error"] and "broken.jpg" in result.stderr
    assert len(others) == 9
    expected = by_hand(trained / "last.pt", dataset.val, 1)
    for each in others:
        row = expected[int(each["image"][-6:-4])]
        best = np.argsort(-row)[:5]
        assert [found["id"] for found in each["predictions"]] == [dataset.classes[i] for i in best]
        assert [found["probability"] for found in each["predictions"]] == pytest.approx(
            row[best], abs=1e-3
        )


def test_python_and_the_table_agree(trained, photos, tmp_path):
    image = next(photos.rglob("*.png"))
    best = alexnet.Classifier(trained / "last.pt").predict(image)[0]
    table = run_here(
        tmp_path, "predict", f"checkpoint={trained}/last.pt", f"images={image}", "device=cpu"
    ).stdout
    assert table.splitlines()[2].split()[-2:] == [best.name, f"{best.probability:.4f}"]


@pytest.mark.slow  # it compiles the net to ONNX
def test_exported_files_stand_alone(trained, dataset, tmp_path):
    runtime, safetensors = map(pytest.importorskip, ("onnxruntime", "safetensors"))
    arguments = [f"checkpoint={trained}/last.pt", "formats=[safetensors,int8]", "output=out"]
    run_here(tmp_path, "export", *arguments, *DATA[:2])
    out, saved = tmp_path / "out", torch.load(trained / "last.pt")

    with safetensors.safe_open(out / "alexnet.safetensors", "pt") as file:
        assert json.loads(file.metadata()["classes"]) == dataset.classes
        assert all(file.get_tensor(name).equal(each) for name, each in saved["model"].items())
        assert file.get_tensor("mean").equal(saved["mean"][:, 4:72, 4:72])

    crops = np.stack([dataset.val.read(index)[4:72, 4:72] for index in range(30)])
    expected = by_hand(trained / "last.pt", dataset.val, 1)
    for name, tolerance in (("alexnet.onnx", 1e-5), ("alexnet-int8.onnx", 0.1)):
        session = runtime.InferenceSession(out / name)
        assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == dataset.classes
        logits = torch.from_numpy(session.run(None, {"pixels": crops})[0])
        assert logits.softmax(1).numpy() == pytest.approx(expected, abs=tolerance)
    assert b"MatMulInteger" in (out / "alexnet-int8.onnx").read_bytes()
    measured = json.loads((out / "export.json").read_text())["files"]["alexnet.onnx"]
    assert measured["top1_error"] == saved["history"][-1]["top1_error"]


def test_an_export_has_a_config_and_a_card_whose_example_runs(trained, photos, monkeypatch, capsys):
    pytest.importorskip("safetensors")
    saved = Checkpoint.load(trained / "last.pt")
    saved.classes[0] = "<b>[a](b)"
    saved.save(photos / "net.pt")
    run_here(photos, "export", "checkpoint=net.pt", "formats=[safetensors]")
    monkeypatch.chdir(photos / "net-export")
    config, card = json.loads(Path("config.json").read_text()), Path("README.md").read_text()
    assert config["classes"] == saved.classes
    assert ModelConfig.from_dict(config["model"]) == saved.model_config
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "image-classification"
    assert f"{saved.history[-1]['top1_error']:.2f}%" in card and r"\<b>\[a](b)" in card
    shutil.copy(next(photos.rglob("*.png")), "photo.jpg")
    exec(re.search(r"(?s)```python\n(.*?)```", card)[1], {})
    assert "probability=" in capsys.readouterr().out


def test_one_photograph_gives_one_answer_everywhere(trained, tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    net = alexnet.Classifier(trained / "last.pt")
    photo = write(tmp_path / "photos" / net.classes[0] / "photo.jpg", b"")
    scene(0, 900).crop((0, 0, 900, 650)).save(photo)
    best = net.predict(photo)[0]
    checkpoint = f"checkpoint={trained}/last.pt"
    run_here(tmp_path, "evaluate", checkpoint, "data.root=photos", "run_dir=scores")
    (row,) = csv.DictReader((tmp_path / "scores/predictions.csv").read_text().splitlines())
    assert float(row["probability"]) == pytest.approx(best.probability, abs=1e-4)

    run_here(tmp_path, "export", checkpoint, "formats=[onnx]", "output=out")
    monkeypatch.chdir(shutil.copy(photo, tmp_path / "out/photo.jpg").parent)
    exec(re.search(r"(?s)```python\n(.*?)```", Path("README.md").read_text())[1], {})
    name, _, probability = capsys.readouterr().out.rpartition(" ")
    assert (name, float(probability)) == (best.name, pytest.approx(best.probability, abs=1e-5))


def test_ten_views_do_not_mirror_for_a_net_that_never_saw_a_mirror_image(tmp_path):
    metrics = train_small(tmp_path, "recipe.mirrors=false", "eval.views=10", "train.max_steps=9")
    net, photo = alexnet.Classifier(tmp_path / "last.pt", views=10), scene(0, 76)
    ours, mirrored = (net.predict(each)[0].probability for each in (photo, ImageOps.mirror(photo)))
    assert not metrics["mirrored"] and ours != pytest.approx(mirrored, rel=1e-4)


def test_visualize_draws_every_figure(trained, tmp_path):
    result = run_here(
        tmp_path, "visualize", f"checkpoint={trained}/last.pt", "count=2", "output=out"
    )
    assert "Colour share by column" in result.stdout
    for name in ("kernels", "patches", "top5", "neighbours", "features/conv3"):
        assert np.asarray(Image.open(tmp_path / "out" / f"{name}.png")).std() > 10


def test_visualize_draws_what_validation_images_allow(trained, dataset, tmp_path):
    for index in range(len(dataset.val)):
        folder = tmp_path / "images" / "val" / dataset.classes[dataset.val.labels[index]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(dataset.val.read(index)).save(folder / f"{index}.png")
    arguments = [f"checkpoint={trained}/last.pt", "data=folder", "data.root=images", "output=out"]
    assert "these figures: neighbours" in run_here(tmp_path, "visualize", *arguments).stderr
    assert {path.stem for path in tmp_path.glob("out/*.png")} == {
        "kernels",
        "patches",
        "top5",
        "mistakes",
    }


def test_an_image_is_its_own_nearest_neighbour(trained, dataset):
    queries = torch.from_numpy(np.stack([dataset.train.read(index) for index in (5, 200)]))
    nearest = nearest_images(alexnet.Classifier(trained / "last.pt"), queries, dataset.train)
    assert nearest[:, 0].tolist() == [5, 200]


def test_kernels_are_shown_and_rated_by_column():
    grey, opponent = torch.ones(20, 3, 11, 11), torch.ones(20, 3, 11, 11)
    opponent *= torch.tensor([1.0, -1, 0])[:, None, None]
    conv1 = torch.cat([grey, opponent])
    assert colourfulness(conv1, 2) == [0, 1]
    assert filter_sheets(conv1, 2)[1][5, 5].tolist() == [255, 0, 127]
