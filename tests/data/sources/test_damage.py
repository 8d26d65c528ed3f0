"""An archive that is not whole is refused. test_cache.py has the damage to packs."""

import zipfile

import pytest

from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import photographs, tar, write, zipped

FILES = {f"{s}/{p.class_id}/{p.name}": p.content for s in ("train", "val") for p in photographs(s)}
ARCHIVES = {
    "set.tgz": tar(FILES, "w:gz"),
    "set.tar.bz2": tar(FILES, "w:bz2"),
    "set.tar.xz": tar(FILES, "w:xz"),
    "set.zip": zipped(FILES),
    "stored.zip": zipped(FILES, zipfile.ZIP_STORED),
    "tar-inside.zip": zipped({"set.tar": tar(FILES)}, zipfile.ZIP_STORED),
}


def _refuses(open_data, path):
    with pytest.raises(UserError, match=f"{path.name}.* is cut short or damaged"):
        open_data(path, max_unreadable=1.0, skip_unreadable_val=True)


@pytest.mark.parametrize("name", ARCHIVES)
def test_one_flipped_bit_is_noticed(name, root, folders, open_data):
    content = bytearray(ARCHIVES[name])
    assert open_data(write(root / name, content)).identity == open_data(folders).identity
    content[len(content) // 3] ^= 4
    _refuses(open_data, write(root / name, content))


@pytest.mark.parametrize("name", [*ARCHIVES, "set.tar"])
def test_a_stopped_download_is_noticed(name, root, open_data):
    content = ARCHIVES.get(name) or tar(FILES)
    _refuses(open_data, write(root / name, content[: len(content) // 2]))
    _refuses(open_data, write(root / name, content[: len(content) // 2].ljust(len(content), b"\0")))


@pytest.mark.parametrize("place", [32, 46])
def test_a_flipped_bit_in_a_zip_s_directory_is_noticed(place, root, open_data):
    """In the length of a comment, which swallows the last member, or in the name of a split."""
    content = bytearray(ARCHIVES["set.zip"])
    last = content.rindex(b"PK\x01\x02")
    content[content.rindex(b"PK\x01\x02", 0, last) + place] ^= 128
    _refuses(open_data, write(root / "set.zip", content))


def test_zeros_are_noticed_wherever_they_start_or_end(root, open_data):
    content = tar(FILES)
    for start in range(512, len(content) - 12 * 1024, 3 * 512):
        _refuses(open_data, write(root / "set.tar", content[:start].ljust(len(content), b"\0")))
    _refuses(open_data, write(root / "set.tar", content[:8192] + bytes(8192) + content[16384:]))


@pytest.mark.parametrize("record", [512, 10240, 65536])
def test_a_tar_s_padding_is_no_damage(record, root, open_data):
    end = -(-len(tar(FILES).rstrip(b"\0")) // 512) * 512 + 1024
    content = tar(FILES)[:end].ljust(-(-end // record) * record, b"\0")
    assert len(open_data(write(root / "set.tar", content)).train) == 24


@pytest.mark.parametrize("length", [0, 700, 1536, 2048])
def test_a_cut_archive_is_refused(length, root, open_data):
    forms.official_archives(root, photographs("train"), photographs("val"))
    write(
        root / "ILSVRC2012_img_val.tar",
        tar({p.name: bytes(1000) for p in photographs("val")})[:length],
    )
    with pytest.raises(UserError, match=r"img_val\.tar is cut short"):
        open_data(root)


def test_an_arrow_stream_that_ends_in_zeros_is_refused(root, open_data):
    """Its format takes zeros for the end, and has no checksum."""
    pa = pytest.importorskip("pyarrow")
    rows = [{"image": p.content, "label": p.class_id} for p in photographs("train")]
    table, sink = pa.Table.from_pylist(rows), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=6)
    content = sink.getvalue().to_pybytes()
    assert len(open_data(write(root / "train.arrow", content)).classes) == 3
    half = content[: len(content) // 2]
    _refuses(open_data, write(root / "train.arrow", half.ljust(len(content), b"\0")))
