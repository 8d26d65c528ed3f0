"""The layouts whose listing benchmark_scale.py times, written at any size from patterns."""

import io
import json
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from alexnet.data.classes import imagenet_classes
from alexnet.data.sources.ground_truth import OFFICIAL_IMAGES, known_classes

IDS = list(imagenet_classes())
UNKNOWN = [number for number in range(1, OFFICIAL_IMAGES) if number not in known_classes()]
OFFICIAL = "ILSVRC2012_val_{official:08}"
BY_ID, FLAT_VAL = "train/{id}/{id}_{n}.JPEG", f"val/{OFFICIAL}.JPEG"


class Layout(NamedTuple):
    """Paths may lead through archives. A table has the split that it lists, and a row."""

    train: str | None
    val: str | None = None
    tables: dict[str, tuple[str, str]] = {}  # noqa: RUF012
    keys: tuple[str, ...] = ()
    beside: tuple[str, str] | None = None  # a file for each image, and its content


def both(path: str, *rest: Any, **named: Any) -> Layout:
    return Layout(path, path, *rest, **named)


LAYOUTS = {
    "class folders": both("{split}/{word}/{n}.jpg"),
    "class folders without splits": Layout("{word}/{n}.jpg"),
    "classes named by data.labels=folders": Layout("{word}/{n}.jpg", keys=("labels=folders",)),
    "numbered folders and val.txt": Layout(
        "train/{k}/{n}.jpg", "val/v{i}.jpg", {"val.txt": ("val", "v{i}.jpg {k}")}
    ),
    "class folders and a class map": Layout(
        None, f"val/{{word}}/{OFFICIAL}.JPEG", {"synsets.txt": ("classes", "{id} {word}")}
    ),
    "splits within each class": both("{word}/{split}/{n}.jpg"),
    "domains above the classes": Layout("domain {part}/images/{word}/{n}.jpg"),
    "masks in each class": Layout("{word}/images/{n}.png", beside=("{word}/masks/{n}.png", "x")),
    "classes in the file names": Layout("train/{word}.{n}.jpg", keys=("labels=file_names",)),
    "WordNet ids in the file names": Layout("train/{id}_{n}.JPEG", f"val/{{id}}/{OFFICIAL}.JPEG"),
    "a label beside each image": Layout("p{i}.jpg", beside=("p{i}.json", '{{"label": "{word}"}}')),
    "flat images and a CSV file": Layout(
        "train/p{i}.jpg", "test/q{i}.jpg", {"labels.csv": ("train", "p{i},{word}")}
    ),
    "Kaggle's ImageNet": Layout(
        BY_ID, FLAT_VAL, {"LOC_val_solution.csv": ("val", OFFICIAL + ",{id} 0 0 9 9")}
    ),
    "Caffe's lists": Layout(
        BY_ID,
        FLAT_VAL,
        {
            "train.txt": ("train", "{id}/{id}_{n}.JPEG {k}"),
            "val.txt": ("val", OFFICIAL + ".JPEG {k}"),
        },
    ),
    "the official archives": Layout(
        "ILSVRC2012_img_train.tar/{id}.tar/{id}_{n}.JPEG",
        f"ILSVRC2012_img_val.tar/{OFFICIAL}.JPEG",
        {"devkit.tgz/data/ground_truth.txt": ("official", "{id}")},
    ),
    "flat tarballs": both("{split}_images.tgz/p{i}_{id}.JPEG"),
    "a tar per split": both("{split}.tar/{word}/{n}.jpg"),
    "one zip": both("archive.zip/set/{split}/{word}/{n}.jpg"),
    "Parquet": both("data/{split}-0000{part}-of-00002.parquet/{k}"),
    "Arrow": both("{split}/data-0000{part}-of-00002.arrow/{k}"),
    "CUB-200": Layout(
        "images/{k:03}.{word}/p{i}.jpg",
        tables={
            "images.txt": ("train", "{i} {k:03}.{word}/p{i}.jpg"),
            "image_class_labels.txt": ("train", "{i} {k}"),
            "train_test_split.txt": ("train", "{i} {part}"),
        },
    ),
    "Pets' lists": both(
        "images/{word}_{i}.jpg",
        {f"annotations/{each}.txt": (each, "{word}_{i} {k}") for each in ("train", "val")},
    ),
    "Food-101's lists, named by a key": both(
        "images/{word}/{i}.jpg",
        {"meta/train.txt": ("train", "{word}/{i}"), "meta/test.txt": ("val", "{word}/{i}")},
        keys=("val=meta/test.txt",),
    ),
}


def write_layout(layout: Layout, root: Path, classes: int, per_class: int) -> None:
    """A fifth of each class validates. Listing reads no pixels, so an image is a single byte."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    words = [
        "".join(chr(97 + k // 10**place % 10) * 2 for place in range(3)) for k in range(classes)
    ]
    for i in range(classes * per_class):
        k, n = divmod(i, per_class)
        split = "train" if n % 5 or not layout.val else "val"
        row = {"i": i, "k": k, "n": n, "id": IDS[k], "word": words[k], "part": n % 2}
        rows[split].append(row | {"split": split, "official": UNKNOWN[i]})
    rows["classes"] = [{"id": IDS[k], "word": words[k]} for k in range(classes)]
    truth = known_classes() | {row["official"]: row["id"] for row in rows["val"]}
    rows["official"] = [{"id": truth.get(n + 1, IDS[0])} for n in range(OFFICIAL_IMAGES)]

    files = {}
    for split, path in (("train", layout.train), ("val", layout.val)):
        for row in rows[split] if path else ():
            files[path.format(**row) + f"/{row['i']}" * path.endswith("{k}")] = b"x"
            if layout.beside:
                files[layout.beside[0].format(**row)] = layout.beside[1].format(**row).encode()
    for path, (split, pattern) in layout.tables.items():
        files[path] = "\n".join(pattern.format(**row) for row in rows[split]).encode()
    for path, content in _packed(files, words).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)


def _packed(files: dict[str, bytes], words: list[str]) -> dict[str, bytes]:
    loose, inside = {}, defaultdict(dict)
    for path, content in files.items():
        endings = (".zip/", ".tar/", ".tgz/", ".parquet/", ".arrow/")
        if ends := [path.find(each) + len(each) for each in endings if each in path]:
            inside[path[: min(ends) - 1]][path[min(ends) :]] = content
        else:
            loose[path] = content
    return loose | {name: _container(name, inside[name], words) for name in inside}


def _container(name: str, files: dict[str, bytes], words: list[str]) -> bytes:
    file = io.BytesIO()
    if name.endswith((".parquet", ".arrow")):
        features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": words}}
        table = pa.Table.from_pylist(
            [{"image": {"bytes": b"x"}, "label": int(path.partition("/")[0])} for path in files],
            metadata={"huggingface": json.dumps({"info": {"features": features}})},
        )
        writer = pq.ParquetWriter if name.endswith(".parquet") else pa.ipc.new_stream
        with writer(file, table.schema) as columns:
            columns.write_table(table)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(file, "w") as zipped:
            for path, content in _packed(files, words).items():
                zipped.writestr(path, content)
    else:
        with tarfile.open(fileobj=file, mode="w:gz" if name.endswith(".tgz") else "w") as archive:
            for path, content in _packed(files, words).items():
                (member := tarfile.TarInfo(path)).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()
