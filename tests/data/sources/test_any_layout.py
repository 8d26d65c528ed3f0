"""However a labelled set is laid out, the result is its true labels or a refusal."""

import json
import random
import unicodedata

from alexnet.errors import UserError
from tests.data.forms import (
    DEVKIT_IDS,
    LABELS,
    WORDS,
    labelled,
    photographs,
    tar,
    truth,
    write,
    zipped,
)

DRAWS = 150
PHOTOS = photographs("train"), photographs("val")

VOCABULARIES = [
    {each: each for each in LABELS},
    WORDS,
    dict(zip(LABELS, ["bus", "train", "test tube"], strict=True)),
    dict(zip(LABELS, ["2", "10", "1"], strict=True)),
]
SPLIT_NAMES = [
    ("train", "val"),
    ("Training Set", "Validation Set"),
    ("seg_train", "seg_valid"),
    ("ILSVRC2012_img_train", "ILSVRC2012_img_val"),
    ("trainImages", "dev"),
    ("train_part{part}", "val_part{part}"),
    ("train/train", "val/images"),
    ("apprentissage", "controle"),
]
CLUTTER = [
    "README.txt",
    "LICENSE",
    "docs/figure.png",
    "test/0.jpg",
    "$RECYCLE.BIN/0.jpg",
    "requirements.txt",
    "__MACOSX/train/._0.jpg",
    ".ipynb_checkpoints/0.jpg",
    "annotations/train/0.xml",
    "outputs/plot.png",
]


def _table(draw, rows, header):
    if draw.random() < 0.2:
        return json.dumps(dict(rows))
    separator = draw.choice([",", ";", "\t", " "])
    lines = [separator.join(row) for row in draw.sample(rows, len(rows))]
    top = draw.choice([[], [separator.join(header)], ["My labels", "", separator.join(header)]])
    return draw.choice(["", "\ufeff"]) + draw.choice(["\n", "\r\n", "\n\n"]).join(top + lines)


def _numbering(draw, names, files):
    """Only one that something shows: without a list, any order but the sorted one is a secret."""
    if names["n01440764"].isdigit():
        return names
    ordered = sorted(names, key=names.get)
    numberings = [{c: ordered.index(c) + start for c in names} for start in (0, 1)]
    numberings += [LABELS, DEVKIT_IDS] * (names is VOCABULARIES[0])
    shuffled = dict(zip(draw.sample(ordered, len(names)), range(len(names)), strict=True))
    is_listed = draw.random() < 0.5
    numbers = draw.choice(numberings + [shuffled] * 2 * is_listed)
    if is_listed:
        lines = "".join(f"{numbers[c]} {names[c]}\n" for c in names)
        files[draw.choice(["classes.txt", "info/key"])] = lines.encode()
    return {class_id: str(numbers[class_id]) for class_id in names}


def _draw_files(draw):
    names, folders, files = draw.choice(VOCABULARIES), draw.choice(SPLIT_NAMES), {}
    numbers = _numbering(draw, names, files)
    file_name = draw.choice(["{n}.jpg", "{split} {n}.png", "{p.name}"])
    if file_name == "{p.name}" and names is not VOCABULARIES[0]:
        file_name = "IMG_{split}{n:04}.JPG"
    for split, folder, photos in zip(("train", "val"), folders, PHOTOS, strict=True):
        sources = {"folders", "words", "numbers", "notes"} - (
            {"numbers"} if split == "train" else set()
        )
        chosen, rows = draw.sample(sorted(sources), draw.choice([1, 1, 2])), []
        form = draw.choice(["NFC", "NFD"]) if split == "val" else "NFC"
        for n, p in enumerate(photos):
            word = unicodedata.normalize(form, names[p.class_id])
            inner = f"{word}/" * ("folders" in chosen) + file_name.format(n=n, p=p, split=split)
            path = f"{folder.format(part=n % 2 + 1)}/{inner}"
            files[path] = p.content
            rows.append((inner, path, p.class_id))
            if "notes" in chosen:
                files[path.rpartition(".")[0] + ".cls"] = word.encode()
        for source in sorted({"words", "numbers"}.intersection(chosen)):
            labels, column = names if source == "words" else numbers, draw.randrange(2)
            place = draw.choice(
                [f"{split}_{source}.csv", f"meta/{split}/{source}", f"{source}{len(rows)}.txt"]
            )
            cells = [(row[column], labels[row[2]]) for row in rows]
            files[place] = _table(
                draw, cells, draw.choice([("image", "label"), ("File", "Kind")])
            ).encode()
    for name in draw.sample(CLUTTER, draw.randrange(4)):
        files[name] = (
            PHOTOS[0][0].content[:-1] + b"\xd9\0" if name.endswith("g") else b"Some\ntext\n"
        )
    return names, files


def _packed(draw, name, files):
    ending = draw.choice([".zip", ".tar", ".tgz"])
    files = dict(draw.sample(sorted(files.items()), len(files)))
    return {
        name + ending: zipped(files)
        if ending == ".zip"
        else tar(files, "w:gz" if ending == ".tgz" else "w")
    }


def _contained(draw, files):
    if draw.random() < 0.3:  # an archive for each folder at the top
        for top in sorted(
            {name.partition("/")[0] for name in files if "/" in name} - {"$RECYCLE.BIN"}
        ):
            inside = [name for name in files if name.startswith(f"{top}/")]
            cut = draw.choice([0, len(top) + 1])
            files |= _packed(draw, top, {name[cut:]: files.pop(name) for name in inside})
    wrapper = draw.choice(["", "my set/", "data/v1/"])
    files = {wrapper + name: content for name, content in files.items()}
    return _packed(draw, "archive", files) if draw.random() < 0.4 else files


def test_the_result_is_the_true_labels_or_a_refusal(tmp_path, open_data):
    refused = 0
    for seed in range(DRAWS):
        draw, root = random.Random(seed), tmp_path / f"{seed}"
        names, files = _draw_files(draw)
        for name, content in _contained(draw, files).items():
            write(root / name, content)
        try:
            data = open_data(root, size=2)
        except UserError as error:
            assert "data." in str(error), f"seed {seed} names no remedy"
            refused += 1
            continue
        data.classes[:] = (each.lstrip("0") for each in data.classes)  # 2 is called 002
        found = labelled(data, data.train), labelled(data, data.val)
        assert found == (truth(PHOTOS[0], names), truth(PHOTOS[1], names)), f"seed {seed}"
    print(f"{refused} of {DRAWS} layouts were refused.")
    assert refused <= DRAWS / 2
