"""One small set of images, written out in each form that ImageNet comes in."""

import functools
import gzip
import io
import json
import random
import tarfile
import zipfile
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.io import savemat

from alexnet.data.classes import imagenet_classes
from alexnet.data.sources.imagenet import validation_classes

SIZE = 16
LABELS = {"n01440764": 0, "n01751748": 65, "n15075141": 999}
WORDS = {"n01440764": "fish", "n01751748": "sea serpent", "n15075141": "papier hygiénique"}
DEVKIT_IDS = {
    each: n for n, each in enumerate(random.Random(0).sample([*imagenet_classes()], 1000), 1)
}


class Photo(NamedTuple):
    class_id: str
    name: str
    content: bytes

    @property
    def stem(self):
        return self.name.removesuffix(".JPEG")


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def scene(seed, side=96):
    """Like a photograph, it has both large shapes and fine ones."""
    layers = [
        noise([seed, n], n, n).resize((side, side), Image.Resampling.BICUBIC) for n in (3, 12)
    ]
    return Image.blend(*layers, 0.4)


def noise(seed, height=20, width=28):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels)


@functools.cache
def photographs(split):
    """Shuffled, so that no form is in canonical order by luck."""
    ids, photos = list(LABELS), []
    numbered = [(number, ids[number % 3]) for number in range(1, 25)]
    if split == "val":  # the first three of each class
        official = list(enumerate(validation_classes(), 1))
        numbered = [pair for each in ids for pair in [e for e in official if e[1] == each][:3]]
    for number, class_id in numbered:
        stem = f"{class_id}_{number}" if split == "train" else f"ILSVRC2012_val_{number:08}"
        photos.append(Photo(class_id, f"{stem}.JPEG", encode(noise([*stem.encode()]), "JPEG")))
    random.Random(0).shuffle(photos)
    return photos


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def lay(root, photos, where):
    """Write each photograph to a path made of its {id}, {name}, {label}, {word} and number {n}."""
    for n, p in enumerate(photos):
        keys = {"id": p.class_id, "name": p.name, "label": LABELS[p.class_id], "n": n}
        write(root / where.format(**keys, word=WORDS[p.class_id]), p.content)


def labelled(data, images):
    """Each image's checksum and class, to compare with `truth`."""
    sums = images.source_crcs.tolist()
    return sorted(zip(sums, (data.classes[label] for label in images.labels), strict=True))


def truth(photos, names=None):
    return sorted(
        (zlib.crc32(p.content), names[p.class_id] if names else p.class_id) for p in photos
    )


def contents(images):
    """All that a run can see of a split."""
    return [
        (images.name(i), images.labels[i], images.read(i).tobytes()) for i in range(len(images))
    ]


def flat(folder, photos):
    for photo in photos:
        write(folder / photo.name, photo.content)


def by_class(folder, photos, below=""):
    for photo in photos:
        write(folder / photo.class_id / below / photo.name, photo.content)


def _class_tars(train):
    return {
        f"{class_id}.tar": tar({p.name: p.content for p in train if p.class_id == class_id})
        for class_id in reversed(LABELS)
    }


@functools.cache
def _devkit():
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    rows = [(number, class_id, 0) for class_id, number in DEVKIT_IDS.items()]
    meta = io.BytesIO()
    savemat(meta, {"synsets": np.array([*rows, (1001, "n00001740", 3)], fields)})
    lines = "".join(f"{DEVKIT_IDS[class_id]}\n" for class_id in validation_classes())
    return {
        "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": lines.encode(),
    }


def class_folders(root, train, val):
    by_class(root / "train", train)
    by_class(root / "val", val)


def nested_class_folders(root, train, val):
    by_class(root / "unpacked" / "Train" / "train", train, "day 1")
    by_class(root.parent / "elsewhere", val)
    (root / "unpacked" / "validation").symlink_to(root.parent / "elsewhere")


def official_archives(root, train, val):
    write(root / "ILSVRC2012_img_train.tar", tar(_class_tars(train)))
    write(root / "ILSVRC2012_img_val.tar", tar({p.name: p.content for p in val}))
    write(root / "ILSVRC2012_devkit_t12.tar.gz", tar(_devkit(), "w:gz"))


def half_unpacked(root, train, val):
    for name, content in _class_tars(train).items():
        write(root / "train" / name, content)
    by_class(root / "train", train[:1])  # unpacking was interrupted
    flat(root / "val", val)
    for name, content in _devkit().items():
        write(root / name, content)


def kaggle(root, train, val):
    by_class(root / "ILSVRC/Data/CLS-LOC/train", train)
    flat(root / "ILSVRC/Data/CLS-LOC/val", val)
    flat(root / "ILSVRC/Data/CLS-LOC/test", val[:1])
    rows = "".join(f"{p.stem},{p.class_id} 1 2 3 4 {p.class_id} 5 6 7 8 \n" for p in val)
    counted = "".join(f"{p.stem} {number}\n" for number, p in enumerate(val, 1))
    write(root / "ILSVRC/ImageSets/CLS-LOC/val.txt", counted)
    write(root / "ILSVRC/Annotations/CLS-LOC/val/a.xml", "<annotation/>")
    write(root / "LOC_val_solution.csv", f"ImageId,PredictionString\n{rows}")


def caffe(root, train, val):
    by_class(root / "train" / "with space", train)
    flat(root / "val", val)
    lines = (f"with space/{p.class_id}/{p.name} {LABELS[p.class_id]}\n" for p in train)
    write(root / "train.txt", "".join(lines))
    write(root / "val.txt", "".join(f"{p.name} {LABELS[p.class_id]}\n" for p in val))


def folders_and_caffe_val(root, train, val):
    by_class(root / "train", train)
    flat(root / "val", val)
    write(root / "val.txt", "".join(f"{p.name} {LABELS[p.class_id]}\n" for p in val))


def parquet_file(path, rows, names=None):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pylist(
        [{"image": {"bytes": image, "path": name}, "label": label} for image, name, label in rows]
    )
    if names:
        notes = {"info": {"features": {"label": {"names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(notes)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=5)


def hugging_face(root, train, val):
    shards = {"train-00000-of-00002": train[:13], "train-00001-of-00002": train[13:]}
    for name, photos in (shards | {"validation-00000-of-00001": val}).items():
        rows = [(p.content, f"{p.stem}_{p.class_id}.JPEG", LABELS[p.class_id]) for p in photos]
        parquet_file(root / "data" / f"{name}.parquet", rows)
    parquet_file(root / "data/test-00000-of-00001.parquet", [(val[0].content, "test.JPEG", -1)])


def webdataset(root, train, val):
    shards = {"train-0000": train[:13], "train-0001": train[13:], "validation-00": val}
    for name, photos in shards.items():
        files = {}
        for p in photos:
            label = LABELS[p.class_id]
            files[f"{p.stem}.cls"] = str(label).encode()
            files[f"{p.stem}.jpg"] = p.content
            files[f"{p.stem}.json"] = json.dumps({"label": label, "filename": p.name}).encode()
        write(root / f"imagenet1k-{name}.tar", tar(files))


def tiny_imagenet(root, train, val):
    by_class(root / "train", train, "images")
    for class_id in LABELS:
        write(root / "train" / class_id / f"{class_id}_boxes.txt", "boxes")
    flat(root / "val/images", val)
    lines = (f"{p.name}\t{p.class_id}\t0\t1\t2\t3\n" for p in val)
    write(root / "val/val_annotations.txt", "".join(lines))


def archived_folders(root, train, val):
    splits = {"train": train, "val": val}
    files = {f"set/{s}/{p.class_id}/{p.name}": p.content for s in splits for p in splits[s]}
    return write(root / "set.tgz", tar(files | {"set/train/.DS_Store": b"x"}, "w:gz"))


def zipped_kaggle(root, train, val):
    kaggle(root.parent / "unzipped", train, val)
    write(root / "archive.zip", zipped(files_in(root.parent / "unzipped")))


def archives_within_archives(root, train, val):
    classes = {f"x/{name}.gz": gzip.compress(each) for name, each in _class_tars(train).items()}
    inner = {
        "train.tar": tar(classes),
        "val.zip": zipped({f"{p.class_id}/{p.name}": p.content for p in val}),
    }
    write(root / "all.tar.xz", tar(inner, "w:xz"))


def splits_in_parts(root, train, val):
    for number, class_id in enumerate(LABELS, 1):
        by_class(root / f"train.X{number}", [p for p in train if p.class_id == class_id])
    by_class(root / "val.X", val)


def flat_shards(root, train, val):
    for number in range(2):
        write(root / f"train/{number:03}.tar", tar({p.name: p.content for p in train[number::2]}))
    flat(root / "validation_images", val)
    write(root / "meta/synset_labels", "\n".join(validation_classes()))


def splits_inside_classes(root, train, val):
    lay(root, train, "{id}/train/{name}")
    lay(root, val, "{id}/val/{name}")


def table_of_splits(root, train, val):
    flat(root / "images", train + val)
    rows = [
        {"file": p.name, "set": "valid" if p in val else "train", "class": p.class_id}
        for p in train + val
    ]
    write(root / "info/metadata.jsonl", "\n".join(map(json.dumps, rows)))


def lists_of_names(root, train, val):
    by_class(root / "images", train + val)
    for name, photos in (("train", train), ("val", val)):
        write(root / f"meta/{name}.txt", "\n".join(f"{p.class_id}/{p.stem}" for p in photos))


def caffe_with_whole_paths(root, train, val):
    by_class(root.parent / "far away", train + val)
    for name, photos in (("train", train), ("val", val)):
        lines = (
            f"{root.parent}/far away/{p.class_id}/{p.name} {LABELS[p.class_id]}" for p in photos
        )
        write(root / f"{name}.txt", "\n".join(lines))


FORMS = [
    class_folders,
    nested_class_folders,
    official_archives,
    half_unpacked,
    kaggle,
    caffe,
    folders_and_caffe_val,
    hugging_face,
    webdataset,
    tiny_imagenet,
    archived_folders,
    zipped_kaggle,
    archives_within_archives,
    splits_in_parts,
    flat_shards,
    splits_inside_classes,
    table_of_splits,
    lists_of_names,
    caffe_with_whole_paths,
]
