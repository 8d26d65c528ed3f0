"""The packs of the earlier releases, whose readers checked less."""

import hashlib
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from alexnet.data.dataset import reopen_dataset
from alexnet.data.record import DataRecord
from alexnet.data.seen import find_seen, with_pack
from alexnet.data.sources.folder.root import read_root
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import SIZE, encode, files_in, labelled, noise, photographs, truth, write
from tests.data.layout import pictures

TRAIN, VAL = photographs("train"), photographs("val")


@pytest.fixture
def earlier_pack(open_data, tmp_path):
    """Pack a root with the files that a release would have written."""

    def make(root, version=2, **keys):
        folder = open_data(root, cache_dir=tmp_path / "earlier", **keys).folder
        for name in ("digests.bin", "signatures.bin", "plan.json"):
            (folder / name).unlink()
        if version:
            notes = {"plan": [], "aliases": {}, "is_cut": False, "listing": ""}
            write(
                folder / "plan.json", json.dumps(notes | {"version": 2} if version > 1 else notes)
            )
        return folder

    return make


@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_pack_that_is_named_serves_unchanged(version, folders, earlier_pack, open_data):
    before = files_in(pack := earlier_pack(folders, version))
    data = open_data(pack)
    assert data.folder == pack and labelled(data, data.val) == truth(VAL)
    assert files_in(pack) == before


@pytest.mark.parametrize("keys", [{"labels": "folders"}, {"exclude": ["results"]}])
def test_its_runs_go_on_where_a_new_one_is_refused(
    keys, root, earlier_pack, open_data, configure_data
):
    pictures(root, "{c}/{n}.png", ["heron", "maple", "results"])
    pack = earlier_pack(root, **keys)
    config = configure_data(root, cache_dir=pack.parent)
    with pytest.raises(UserError, match="results may be a class"):
        open_data(root)
    data = open_data(pack)
    stored = {key: getattr(data, key) for key in ("identity", "storage", "description")}
    run = {"data": {k: v for k, v in asdict(config).items() if k not in ("exclude", "blend")}}
    assert reopen_dataset(config, SIZE, {"config": run, "data": stored}).folder == pack


def test_a_run_whose_pack_is_gone_gets_the_same_pixels_again(root, configure_data, open_data):
    for n in range(4):
        write(root / f"{n % 2}x/{n}.jpg", encode(noise(n, 8 * SIZE, 8 * SIZE), "JPEG"))
    config, new = configure_data(root), open_data(root)
    saved = {"config": {"data": asdict(config)}, "data": {"identity": new.identity}}
    (file,) = root.glob(f"*/{new.train.name(0)}")
    with Image.open(file) as image:
        image.draft(None, (2 * SIZE, 2 * SIZE))
        expected = np.array(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    assert (reopen_dataset(config, SIZE, saved).train.read(0) == expected).all()
    assert (new.train.read(0) != expected).any()


def test_the_copies_in_its_validation_split_are_found(
    root, earlier_pack, open_data, cache, monkeypatch
):
    pictures(root, "train/{c}/{n}.png"), pictures(root, "val/{c}/{n}.png")
    shutil.copy(root / "train/heron/0.png", root / "val/heron/again.png")
    with monkeypatch.context() as patch:  # as published splits are, these are kept whole
        patch.setattr("alexnet.data.packs.cache.read_root", as_published)
        pack = open_data(earlier_pack(root)).pack
    is_seen, is_certain = find_seen(pack, with_pack([], pack), cache)
    assert [pack.val.name(n) for n in is_seen.nonzero()[0]] == ["again.png"]
    assert is_certain


def as_published(*arguments, **keys):
    return replace(read_root(*arguments, **keys), official={"train": "a set", "val": "a set"})


def test_a_pack_with_splits_for_classes_is_refused(root, earlier_pack, open_data):
    forms.by_class(root / "train_blurred", TRAIN)
    forms.by_class(root / "val_blurred", VAL)
    with pytest.raises(UserError, match="has splits for classes"):
        open_data(earlier_pack(root, 0, train=".", labels="folders"))


def test_a_pack_with_misread_numbers_is_refused(folders, earlier_pack, open_data):
    rows = "".join(f"{p.name},{TRAIN[n].class_id}\n" for n, p in enumerate(VAL))
    pack = earlier_pack(folders, 0, labels=str(write(folders.parent / "wrong.csv", rows)))
    with pytest.raises(UserError, match=r"has wrong labels: .*in every copy"):
        open_data(pack)


def test_a_record_of_an_earlier_release_is_migrated(root, folders, open_data):
    forms.by_class(root, TRAIN)
    write(root / "n01440764/empty.jpg", b"")
    records = [open_data(each).record for each in (root, folders)]
    assert [each.held_out for each in records] == [True, False]
    for record in records:
        stored = {key: getattr(record, key) for key in ("identity", "storage", "description")}
        assert DataRecord.read(stored) == replace(
            record, per_class=None, images_crc=0, has_drafts=True
        )
        assert DataRecord.read(asdict(record) | {"description": ""}).held_out == record.held_out


def test_a_pack_and_a_record_with_the_fields_of_plan_version_2_open(open_data, log):
    folder = Path(__file__).parents[2] / "fixtures/plan-version-2"
    record = open_data(folder / "pack", size=2, verify=True).record
    stored = DataRecord.read(json.loads((folder / "record.json").read_text()))
    assert replace(record, images_crc=0) == stored
    assert "Not used: results/" in log.text


def test_a_pack_and_a_record_with_the_fields_of_plan_version_3_open(open_data):
    folder = Path(__file__).parents[2] / "fixtures/plan-version-3"
    data = open_data(folder / "pack", size=2, verify=True)
    assert data.record == DataRecord.read(json.loads((folder / "record.json").read_text()))
    assert (data.is_test_split, data.copies, len(data.val)) == (True, 1, 3)
    pixels = hashlib.sha256(data.train.read(0).tobytes()).digest()
    assert data.pack.older_digests("train")[1][:1].tobytes() == pixels[:8]
