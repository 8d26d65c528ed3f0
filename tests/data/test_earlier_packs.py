"""The packs of earlier releases, of which the first wrote no plan.json, and their readers."""

import hashlib
import json
import shutil
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from alexnet.data.layouts import caffe, labels, tars
from alexnet.data.layouts import folders as class_folders
from alexnet.data.layouts.numbering import Numbering
from alexnet.data.layouts.parquet import parquet_source
from alexnet.data.layouts.recognise import recognise
from alexnet.data.layouts.webdataset import webdataset_source
from alexnet.data.survey import Survey

from alexnet.data.catalogue import Catalogue
from alexnet.data.packing import Draft
from alexnet.data.record import DataRecord
from alexnet.data.source import Source
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import SIZE, labelled, photographs, truth, write
from tests.data.layout import pictures

TRAIN, VAL = photographs("train"), photographs("val")


@pytest.fixture
def earlier_pack(cache, configure_data):
    """Write a source's pack with the name and the files that 0.1.0 gave it."""

    def make(root, source, survey):
        config = configure_data(root)
        settings = {"name": "folder", "storage": "raw", "holdout": 0.1, "subset_seed": 0}
        settings |= {
            "exif_rotation": None,
            "max_pixels": 120_000_000,
            "size": SIZE,
            "training": True,
        }
        settings |= dict.fromkeys(["classes", "train_per_class", "val_per_class"])
        key = json.dumps([1, [str(root)], settings], sort_keys=True).encode()
        target = cache / f"folder-{SIZE}-raw-{hashlib.sha256(key).hexdigest()[:12]}"
        cache.mkdir()
        with closing(Catalogue(source, config, training=True)) as catalogue:
            listing, stamps = catalogue.fingerprint()
            draft = Draft(cache / "draft", source, catalogue, config, SIZE)
            draft.write(listing, settings, [str(root)] * 2)
        write(draft.folder / "source.json", json.dumps(survey.stamps | stamps))
        draft.publish(target)
        return target

    return make


def _entries(folder, survey):
    return class_folders.class_entries(folder, survey, may_be_empty=False)


@pytest.mark.parametrize("form", [forms.class_folders, forms.caffe])
def test_a_pack_with_the_right_labels_is_checked_once_and_kept(
    form, root, earlier_pack, open_data, log
):
    form(root, TRAIN, VAL)
    survey = Survey()
    if form is forms.caffe:
        numbering = Numbering(None, None, imagenet=True)
        train = caffe.listed_entries(root / "train.txt", root / "train", numbering, survey)
        val = caffe.listed_val_entries(root / "val.txt", root / "val", numbering, survey)
    else:
        train, val = _entries(root / "train", survey), _entries(root / "val", survey)
    pack = earlier_pack(root, Source("old", train, val), survey)
    assert open_data(root).folder == open_data(root, whole=True).folder == pack
    write(root / "val/.DS_Store", "ignored")
    assert "(old)" in open_data(root).description
    assert log.text.count("Checking the labels") == 1


def test_a_pack_that_chose_other_images_is_kept_for_its_runs(root, earlier_pack, open_data, log):
    forms.by_class(root / "train", TRAIN)
    forms.by_class(root / "val_blurred", VAL)
    earlier_pack(root, Source("old", _entries(root / "train", survey := Survey()), None), survey)
    assert "held out" in open_data(root).description
    assert "Delete it to get" in log.text


def test_a_pack_with_splits_for_classes_is_made_again(root, earlier_pack, open_data):
    forms.by_class(root / "train_blurred", TRAIN)
    forms.by_class(root / "val_blurred", VAL)
    pack = earlier_pack(root, Source("old", _entries(root, survey := Survey()), None), survey)
    with pytest.raises(UserError, match="has splits for classes"):
        open_data(pack)
    data = open_data(root)
    assert (data.folder, labelled(data, data.val)) == (pack, truth(VAL))


def test_a_pack_with_misread_numbers_is_made_again(folders, earlier_pack, open_data):
    survey, swap = Survey(), {"n01440764": "n01751748", "n01751748": "n01440764"}
    val = (
        e._replace(class_id=swap.get(e.class_id, e.class_id))
        for e in _entries(folders / "val", survey)
    )
    earlier_pack(folders, Source("old", _entries(folders / "train", survey), val), survey)
    moved = shutil.move(folders, folders.with_name("moved"))
    with pytest.raises(UserError, match=r"has wrong labels: .*in every copy"):
        open_data(folders)
    shutil.move(moved, folders)
    data = open_data(folders)
    assert labelled(data, data.val) == truth(VAL)


def _as_of_the_second_release(pack):
    notes = json.loads((pack / "plan.json").read_text())
    del notes["warnings"], notes["version"]
    write(pack / "plan.json", json.dumps(notes))
    return (pack / "images.bin").stat().st_mtime_ns


def test_a_pack_of_the_second_release_gains_its_warnings(root, open_data, warnings_of):
    pictures(root, "{c}/images/{n}.png")
    pictures(root, "{c}/masks/{n}.png")
    written = _as_of_the_second_release(pack := open_data(root, size=2).folder)
    assert "seem to be masks" in warnings_of(root)
    assert (pack / "images.bin").stat().st_mtime_ns == written


def test_a_pack_of_a_source_that_is_now_refused_is_kept(root, earlier_pack, open_data, log):
    pictures(root, "{c}/{n}.png", ["valid", "invalid"])
    pack = earlier_pack(root, Source("old", _entries(root, survey := Survey()), None), survey)
    write(pack / "plan.json", "{}")
    assert open_data(root).folder == pack
    assert "A new one would be refused" in log.text


def test_a_record_of_an_earlier_release_is_migrated(root, folders, open_data):
    forms.by_class(root, TRAIN)
    write(root / "n01440764/empty.jpg", b"")
    shutil.rmtree(folders / "train/n01440764")
    records = [open_data(each).record for each in (root, folders)]
    assert [(each.held_out, each.is_cut) for each in records] == [(True, False), (False, True)]
    for record in records:
        stored = {key: getattr(record, key) for key in ("identity", "storage", "description")}
        assert DataRecord.read(stored) == replace(record, per_class=None)
        assert DataRecord.read(asdict(record) | {"description": ""}).held_out == record.held_out


def test_a_pack_and_a_record_with_the_fields_of_plan_version_2_open(open_data, log):
    folder = Path(__file__).parents[1] / "fixtures/plan-version-2"
    data = open_data(folder / "pack", size=2, verify=True)
    assert data.record == DataRecord.read(json.loads((folder / "record.json").read_text()))
    assert "results is not taken for a class" in log.text


def _pairs(entries):
    return sorted((entry.class_id, entry.name) for entry in entries)


def test_the_released_readers_still_read(root):
    expected = [sorted((p.class_id, p.name) for p in photos) for photos in (TRAIN, VAL)]
    for form in (forms.official_archives, forms.hugging_face, forms.webdataset):
        form(root / form.__name__, TRAIN, VAL)
    official = root / "official_archives"
    devkit = official / "ILSVRC2012_devkit_t12.tar.gz"
    val = tars.images_in(official / "ILSVRC2012_img_val.tar")

    def shards(name):
        return (sorted((root / name).rglob(f"*{split}*")) for split in ("train", "valid"))

    for source in (
        recognise(official, Survey()),
        Source(
            "",
            tars.class_archives_in(official / "ILSVRC2012_img_train.tar"),
            labels.labelled(val, labels.read_devkit_archive(devkit), devkit),
        ),
        tars.archived_folders(forms.archived_folders(root, TRAIN, VAL)),
        parquet_source(*shards("hugging_face"), None, False),
        webdataset_source(*shards("webdataset"), None, False),
    ):
        assert [_pairs(source.train), _pairs(source.val)] == expected
