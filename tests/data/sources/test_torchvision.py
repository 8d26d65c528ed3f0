"""Published sets in miniature, in their own formats, as torchvision reads and downloads them."""

import gzip
import hashlib
import json
import pickle
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from alexnet.data.published import PUBLISHED
from alexnet.errors import UserError
from tests.commands.here import run_here
from tests.data.forms import SIZE, encode, files_in, noise, tar, write
from tests.support import train_small

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
WORDS = ["heron", "ant", "maple"]  # in label order, which is not the sorted one


def images(split, size=SIZE, mode="RGB"):
    """Six of a split, with their labels."""
    return [(noise([*split.encode(), n], size, size).convert(mode), n % 3) for n in range(6)]


def save(root, split, path, **keys):
    """Losslessly, whatever the ending. Returns each image's keys."""
    rows = [
        {"n": n, "split": split, "label": label, "one": label + 1, "word": WORDS[label]} | keys
        for n, (_, label) in enumerate(images(split))
    ]
    for row, (image, _) in zip(rows, images(split), strict=True):
        write(root / path.format(**row), encode(image, "PNG"))
    return rows


def listed(file, rows, row):
    write(file, "".join(row.format(**each) + "\n" for each in rows))


def cifar10(root):
    def batch(some):
        rows = np.stack([np.asarray(image).transpose(2, 0, 1).ravel() for image, _ in some])
        return pickle.dumps({"data": rows, "labels": [label for _, label in some]})

    train = images("train", 32)
    for n, some in enumerate([train[:2], *([each] for each in train[2:])], 1):
        write(root / f"data_batch_{n}", batch(some))
    write(root / "test_batch", batch(images("test", 32)))
    write(root / "batches.meta", pickle.dumps({"label_names": WORDS}))


def cifar100(root):
    for split in ("train", "test"):
        rows = [np.asarray(image).transpose(2, 0, 1).ravel() for image, _ in images(split, 32)]
        write(root / split, pickle.dumps({"data": np.stack(rows), "fine_labels": [0, 1, 2] * 2}))
    write(root / "meta", pickle.dumps({"fine_label_names": WORDS}))


def idx_files(root):
    for split, name in (("train", "train"), ("test", "t10k")):
        pixels = b"".join(image.tobytes() for image, _ in images(split, 28, "L"))
        files = {"images-idx3": struct.pack(">4i", 2051, 6, 28, 28) + pixels}
        files["labels-idx1"] = struct.pack(">2i", 2049, 6) + bytes([0, 1, 2] * 2)
        for kind, content in files.items():
            write(root / f"{name}-{kind}-ubyte.gz", gzip.compress(content))


def flowers(root):
    every = images("train") + images("val") + images("test")
    for n, (image, _) in enumerate(every, 1):
        write(root / f"jpg/image_{n:05}.jpg", encode(image, "PNG"))
    savemat(root / "imagelabels.mat", {"labels": [label + 1 for _, label in every]})
    ids = dict(zip(("trnid", "valid", "tstid"), np.arange(1, 19).reshape(3, 6), strict=True))
    savemat(root / "setid.mat", ids)


def pets(root):
    for split in ("trainval", "test"):
        rows = save(root, split, "images/{word}_{split}{n}.jpg")
        save(root, split, "annotations/trimaps/{word}_{split}{n}.png")
        listed(root / f"annotations/{split}.txt", rows, "{word}_{split}{n} {one} 1 {one}")


def food(root):
    for split in ("train", "test"):
        rows = save(root, split, "images/{word}/{split}{n}.jpg")
        files = {w: [f"{w}/{split}{e['n']}" for e in rows if e["word"] == w] for w in WORDS}
        write(root / f"meta/{split}.json", json.dumps(files))


def aircraft(root):
    for level, names in (("variant", "variants"), ("family", "families")):
        words = WORDS if level == "variant" else ["group 0", "group 1", "group 2"]
        write(root / f"data/{names}.txt", "\n".join(words))
        for split in ("train", "val", "test"):
            rows = save(root, split, "data/images/{split}{n}.jpg")
            row = "{split}{n} {word}" if level == "variant" else "{split}{n} group {label}"
            listed(root / f"data/images_{level}_{split}.txt", rows, row)


def places(root, size="256"):
    write(root / "categories_places365.txt", "/a/ant 0\n/h/heron 1\n/m/maple 2\n")
    rows = save(root, "train", f"data_{size}_standard/{{label}}/{{n}}.jpg")
    listed(root / "places365_train_standard.txt", rows, "/{label}/{n}.jpg {label}")
    rows = save(root, "val", f"val_{size}/{{n}}.jpg")
    listed(root / "places365_val.txt", rows, "{n}.jpg {label}")


def textures(root):
    for split in ("train", "val"):
        rows = save(root, split, "images/{word}/{split}{n}.jpg")
        listed(root / f"labels/{split}1.txt", rows, "{word}/{split}{n}.jpg")


def traffic_signs(root):
    save(root, "train", "GTSRB/Training/{label:05}/{n}.ppm")
    rows = save(root, "test", "GTSRB/Final_Test/Images/{n}.ppm")
    listed(root / "GT-final_test.csv", [{"n": "", "label": ""}], "Filename;ClassId")
    with (root / "GT-final_test.csv").open("a") as file:
        file.writelines("{n}.ppm;{label}\n".format(**row) for row in rows)


def house_numbers(root):
    root.mkdir(parents=True)
    for split in ("train", "test"):
        pixels = np.stack([np.asarray(image) for image, _ in images(split)], -1)
        savemat(root / f"{split}_32x32.mat", {"X": pixels, "y": [[10], [1], [2]] * 2})


NUMBERS = ["000", "001", "002"]
SETS = {  # the writer, the splits, the names of the labels 0 to 2, and the images' size and mode
    "CIFAR10": (cifar10, "train test", WORDS, (32,)),
    "CIFAR100": (cifar100, "train test", WORDS, (32,)),
    "MNIST": (idx_files, "train test", datasets.MNIST.classes, (28, "L")),
    "FashionMNIST": (idx_files, "train test", datasets.FashionMNIST.classes, (28, "L")),
    "Flowers102": (flowers, "train val", datasets.Flowers102.classes, (SIZE,)),
    "OxfordIIITPet": (pets, "trainval test", [each.title() for each in WORDS], (SIZE,)),
    "Food101": (food, "train test", WORDS, (SIZE,)),
    "FGVCAircraft": (aircraft, "train val", WORDS, (SIZE,)),
    "Places365": (places, "train val", ["/a/ant", "/h/heron", "/m/maple"], (SIZE,)),
    "DTD": (textures, "train val", WORDS, (SIZE,)),
    "GTSRB": (traffic_signs, "train test", NUMBERS, (SIZE,)),
    "SVHN": (house_numbers, "train test", NUMBERS, (SIZE,)),
}


@pytest.fixture
def any_checksum(monkeypatch):
    """torchvision knows the checksums of the real files."""
    monkeypatch.setattr(datasets.utils, "check_md5", lambda *_: True)


def found(data, split):
    return sorted((split.read(i).tobytes(), data.classes[k]) for i, k in enumerate(split.labels))


def expected(split, names, *form):
    return sorted((e.convert("RGB").tobytes(), names[label]) for e, label in images(split, *form))


@pytest.mark.parametrize("name", SETS)
def test_a_set_has_its_official_splits_and_names(name, root, open_data, any_checksum, log):
    writer, splits, names, form = SETS[name]
    writer(root)
    before, (train, val) = files_in(root), splits.split()
    data = open_data(root, data="torchvision", name=name, size=form[0])
    assert found(data, data.train) == expected(train, names, *form)
    assert found(data, data.val) == expected(val, names, *form)
    assert files_in(root) == before and data.is_test_split == (val == "test")
    assert (f"test split, since {name} has no validation split" in log.text) == (val == "test")
    assert open_data(root, data="torchvision", name=name, size=form[0]).folder == data.folder
    assert log.text.count("Preparing") == 1


@pytest.mark.parametrize("name", ["CIFAR10", "CIFAR100", "MNIST", "Flowers102", "OxfordIIITPet"])
def test_a_refusal_names_the_keys_that_read_the_root(name, root, open_data):
    SETS[name][0](root)
    with pytest.raises(UserError, match=f"data=torchvision data.name={name}\\b"):
        open_data(root)


def test_cifar_s_binary_files_are_recognised(root, open_data):
    write(root / "cifar-10-batches-bin/batches.meta.txt", "heron")
    with pytest.raises(UserError, match="data=cifar10 without a root"):
        open_data(root)


def test_a_name_that_fits_a_photograph_and_its_mask_is_refused(root, open_data):
    pets(root)
    with pytest.raises(UserError, match=r"could be annotations/trimaps/.* or images/"):
        open_data(root, train="annotations/trainval.txt")


@pytest.mark.parametrize("level", ["", "MNIST", "MNIST/raw"])
def test_the_root_may_be_any_level_of_torchvision_s_own_folders(level, root, open_data):
    idx_files(root / "MNIST/raw")
    assert len(open_data(root / level, data="mnist").val) == 6


def test_labels_keep_their_numbers_and_keys_choose_among_splits(root, open_data):
    aircraft(root)
    keys = {"data": "torchvision", "name": "fgvc-aircraft"}
    data = open_data(root, **keys, val="test")
    assert (data.classes, found(data, data.val)) == (WORDS, expected("test", WORDS))
    assert open_data(root, **keys, options={"annotation_level": "family"}).classes[0] == "group 0"
    assert len(open_data(root, **keys, classes=2, train_per_class=1).train) == 2
    with pytest.raises(UserError, match=r"Unknown value 'dev'.*'trainval'"):
        open_data(root, **keys, val="dev")


def test_evaluate_takes_the_named_split_of_a_downloaded_set(tmp_path, monkeypatch):
    aircraft(tmp_path / "server")

    def download(dataset):
        shutil.copytree(tmp_path / "server", dataset._data_path, dirs_exist_ok=True)

    monkeypatch.setattr(datasets.FGVCAircraft, "_download", download)
    keys = "data=torchvision", "data.name=FGVCAircraft", f"data.cache_dir={tmp_path}/cache"
    keys += "data.train=val", "data.val=test", "train.batch_size=2", "train.max_steps=1"
    expected = train_small(tmp_path / "run", *keys)["top1_error"]
    said = run_here(tmp_path, "evaluate", "checkpoint=run/last.pt", "run_dir=out").stderr
    assert json.loads((tmp_path / "out/metrics.json").read_text())["top1_error"] == expected
    assert "no longer" not in said


def test_a_share_of_the_training_split_can_validate_in_place_of_the_test_split(root, tmp_path):
    idx_files(root)
    keys = ["data=mnist", f"data.root={root}", "data.val=holdout", "train.batch_size=2"]
    keys += ["data.train_per_class=null", "data.val_per_class=null", "train.max_steps=1"]
    metrics = train_small(tmp_path / "run", *keys, "recipe=paper")
    assert "held out" in metrics["data"] and not metrics["is_test_split"]
    for keys, images in (([], 3), (["data.val=test"], 6)):
        run_here(tmp_path, "evaluate", "checkpoint=run", f"run_dir=out{images}", *keys)
        assert (
            json.loads((tmp_path / f"out{images}/metrics.json").read_text())["val_images"] == images
        )


def test_a_set_without_splits_holds_images_out(root, open_data):
    save(root, "all", "2750/{word}/{n}.jpg")
    data = open_data(root, data="torchvision", name="EuroSAT")
    assert data.pack.manifest.held_out
    assert sorted(found(data, data.train) + found(data, data.val)) == expected("all", WORDS)


def test_evaluation_needs_only_the_validation_files(root, open_data, any_checksum):
    places(root, "large")
    (root / "places365_train_standard.txt").unlink()
    assert len(open_data(root, data="torchvision", name="Places365", training=False).val) == 6


@pytest.mark.parametrize("name", ["OxfordIIITPet", "Food101"])
def test_a_changed_image_or_list_is_noticed(name, root, open_data):
    SETS[name][0](root)
    identities = {open_data(root, data="torchvision", name=name).identity}
    image, file = next(root.glob("images/**/*test0.jpg")), next(root.glob("*/test.*"))
    write(image, encode(Image.new("RGB", (20, 20)), "PNG"))
    identities.add(open_data(root, data="torchvision", name=name).identity)
    write(file, file.read_text().replace("test0", "test3"))
    identities.add(open_data(root, data="torchvision", name=name).identity)
    assert len(identities) == 3


def test_a_download_is_checked_kept_and_packed_once(root, cache, open_data, monkeypatch, log):
    cifar10(root)
    files = files_in(root)
    packed = tar({f"cifar-10-batches-py/{name}": files[name] for name in files}, "w:gz")
    sums = {name: hashlib.md5(files[name]).hexdigest() for name in files}
    archive = root.parent / "cifar-10-python.tar.gz"
    for key, value in {
        "tgz_md5": hashlib.md5(packed).hexdigest(),
        "train_list": [[name, sums[name]] for name in sums if name.startswith("data")],
        "test_list": [["test_batch", sums["test_batch"]]],
        "meta": datasets.CIFAR10.meta | {"md5": sums["batches.meta"]},
        "url": archive.as_uri(),
    }.items():
        monkeypatch.setattr(datasets.CIFAR10, key, value)
    monkeypatch.setattr(datasets.utils, "_get_redirect_url", lambda url, max_hops: url)
    monkeypatch.setattr(
        datasets.utils, "_urlretrieve", lambda _, to: write(Path(to), archive.read_bytes())
    )

    with pytest.raises(UserError, match=r"(?s)Cannot download CIFAR10.*data\.root"):
        open_data(data="cifar10", size=32)
    write(archive, packed[:-9])
    with pytest.raises(UserError, match=r"Cannot download CIFAR10: .*corrupted"):
        open_data(data="cifar10", size=32)
    with pytest.raises(UserError, match="its MD5 checksum is not"):
        open_data(archive, data="cifar10", size=32)
    write(archive, packed)
    data = open_data(data="cifar10", size=32)
    assert found(data, data.train) == expected("train", WORDS, 32)
    assert open_data(archive, data="cifar10", size=32).identity == data.identity
    archive.unlink()
    assert open_data(data="torchvision", name="CIFAR10", size=32).folder == data.folder
    assert len(open_data(data="cifar10", size=8).val) == 6


def test_mistakes_are_explained(root, open_data):
    cifar10(root)
    for keys, message in [
        ({"data": "torchvision"}, "set data.name to one of: Caltech101, "),
        ({"data": "cifar10"}, "cannot read CIFAR10 .*corrupted.\nIt takes only the published"),
        ({"data": "mnist"}, "does not hold MNIST, which needs train-images"),
        ({"data": "cifar10", "labels": "folders"}, "Leave data.labels"),
        ({"data": "cifar10", "train": "val"}, "only the splits train and test"),
    ]:
        with pytest.raises(UserError, match=message):
            open_data(root, **keys)


@pytest.mark.parametrize("published", PUBLISHED, ids=lambda each: each.name)
def test_torchvision_takes_the_arguments_of_every_set(published, root, open_data):
    """With empty files, it fails on those and not before."""
    for pattern in published.files.split():
        path = root / re.sub(r"[*?]", "a", pattern)
        path.mkdir(parents=True) if pattern.endswith("/") else write(path, "")
    with pytest.raises(UserError) as refusal:
        open_data(root, data="torchvision", name=published.name)
    assert not re.search("argument|does not hold|has no attribute", str(refusal.value))


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist(open_data):
    data = open_data(
        FASHION_MNIST, data="torchvision", name="FashionMNIST", size=28, training=False
    )
    assert (data.classes[9], np.bincount(data.val.labels).tolist()) == ("Ankle boot", [1000] * 10)


@pytest.mark.parametrize("name", ["EMNIST", "QMNIST", "KMNIST"])
def test_each_of_the_mnist_family_is_asked_to_download(name, open_data, monkeypatch):
    def download(dataset):
        raise OSError("the server was asked")

    monkeypatch.setattr(getattr(datasets, name), "download", download)
    with pytest.raises(UserError, match=f"Cannot download {name}: the server was asked"):
        open_data(data="torchvision", name=name)
