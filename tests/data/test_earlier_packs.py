"""The packs of the earlier releases, whose readers checked less."""

import hashlib
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from alexnet.data import cache
from alexnet.data.dataset import open_pack, reopen_dataset
from alexnet.data.pack import Pack
from alexnet.data.record import DataRecord
from alexnet.data.scoring import open_scored
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import SIZE, files_in, labelled, photographs, truth, write
from tests.data.layout import pictures

TRAIN, VAL = photographs("train"), photographs("val")


@pytest.fixture
def earlier_pack(configure_data, open_data, monkeypatch):
    """Pack a root as a release would have: under its name, with its files, and without checks."""

    def make(root, version=2, **keys):
        with monkeypatch.context() as patch:
            read = cache.read_root

            def as_before(root, config, training):
                source = read(root, replace(config, **keys), training=training)
                return replace(source, is_official=True)

            patch.setattr(cache, "read_root", as_before)
            made = open_data(root).folder
        folder = made.rename(cache.Cache(configure_data(root), SIZE)._folder(is_earlier=True))
        (folder / "digests.bin").unlink(), (folder / "plan.json").unlink()
        if version:
            notes = {"plan": [], "aliases": {}, "is_cut": False, "listing": ""}
            write(
                folder / "plan.json", json.dumps(notes | {"version": 2} if version > 1 else notes)
            )
        return folder

    return make


@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_pack_with_the_right_images_serves_unchanged(version, folders, earlier_pack, open_data):
    before = files_in(pack := earlier_pack(folders, version))
    assert open_data(folders).folder == open_data(pack).folder == pack
    assert files_in(pack) == before


@pytest.mark.parametrize("keys", [{"labels": "folders"}, {"exclude": ["results"]}])
def test_its_runs_go_on_where_a_new_one_is_refused(
    keys, root, earlier_pack, open_data, configure_data
):
    pictures(root, "{c}/{n}.png", ["heron", "maple", "results"])
    pack, config = earlier_pack(root, **keys), configure_data(root)
    with pytest.raises(UserError, match="results may be a class"):
        open_data(root)
    data = open_data(pack)
    stored = {key: getattr(data, key) for key in ("identity", "storage", "description")}
    run = {"data": {k: v for k, v in asdict(config).items() if k not in ("exclude", "blend")}}
    assert reopen_dataset(config, SIZE, {"config": run, "data": stored}).folder == pack
    assert open_scored(config, SIZE, run, stored, data.classes).folder == pack


def test_a_new_run_never_validates_on_its_copies(root, earlier_pack, open_data, configure_data):
    pictures(root, "train/{c}/{n}.png")
    val = sorted(pictures(root, "val/{c}/{n}.png").values())
    shutil.copy(root / "train/heron/0.png", root / "val/heron/again.png")
    before = files_in(pack := earlier_pack(root))
    config = configure_data(root)
    run = open_pack(pack, config)
    scored = open_scored(config, SIZE, {"data": asdict(config)}, asdict(run.record), run.classes)
    for data in (open_data(root), open_data(pack), scored):
        assert labelled(data, data.val) == val
    assert files_in(pack) == before


def test_a_pack_with_splits_for_classes_is_made_again(root, earlier_pack, open_data):
    forms.by_class(root / "train_blurred", TRAIN)
    forms.by_class(root / "val_blurred", VAL)
    pack = earlier_pack(root, 0, train=".", labels="folders")
    with pytest.raises(UserError, match="has splits for classes"):
        open_data(pack)
    data = open_data(root)
    assert labelled(data, data.val) == truth(VAL)


def test_a_pack_with_misread_numbers_is_made_again(folders, earlier_pack, open_data):
    rows = "".join(f"{p.name},{TRAIN[n].class_id}\n" for n, p in enumerate(VAL))
    pack = earlier_pack(folders, 0, labels=str(write(folders.parent / "wrong.csv", rows)))
    with pytest.raises(UserError, match=r"has wrong labels: .*in every copy"):
        open_data(pack)
    data = open_data(folders)
    assert labelled(data, data.val) == truth(VAL)


def test_a_record_of_an_earlier_release_is_migrated(root, folders, open_data):
    forms.by_class(root, TRAIN)
    write(root / "n01440764/empty.jpg", b"")
    shutil.rmtree(folders / "train/n01440764")
    records = [open_data(each).record for each in (root, folders)]
    assert [(each.held_out, each.is_cut) for each in records] == [(True, False), (False, True)]
    for record in records:
        stored = {key: getattr(record, key) for key in ("identity", "storage", "description")}
        assert DataRecord.read(stored) == replace(record, per_class=None, images_crc=0)
        assert DataRecord.read(asdict(record) | {"description": ""}).held_out == record.held_out


def test_a_pack_and_a_record_with_the_fields_of_plan_version_2_open(open_data, log):
    folder = Path(__file__).parents[1] / "fixtures/plan-version-2"
    record = open_data(folder / "pack", size=2, verify=True).record
    stored = DataRecord.read(json.loads((folder / "record.json").read_text()))
    assert replace(record, images_crc=0) == stored
    assert "Not used: results/" in log.text


def test_a_pack_and_a_record_with_the_fields_of_plan_version_3_open(open_data):
    folder = Path(__file__).parents[1] / "fixtures/plan-version-3"
    data = open_data(folder / "pack", size=2, verify=True)
    assert data.record == DataRecord.read(json.loads((folder / "record.json").read_text()))
    assert (data.is_test_split, data.copies, len(data.val)) == (True, 1, 3)
    pixels = hashlib.sha256(data.train.read(0).tobytes()).digest()
    assert Pack(data.folder).digests()[:1].tobytes() == pixels[:8]
