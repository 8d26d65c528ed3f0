import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from alexnet.errors import UserError
from tests.data.forms import archived_folders, photographs, write


@pytest.fixture
def archive(tmp_path):
    return archived_folders(tmp_path / "served", photographs("train"), photographs("val"))


@pytest.fixture
def server(archive, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.fixture
def imagenette(server, archive, open_data):
    url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    return partial(open_data, data="imagenette", url=url, md5=md5)


def test_the_archive_is_fetched_once(imagenette, archive, folders, cache, open_data):
    assert imagenette().identity == open_data(folders).identity
    archive.unlink()
    assert len(imagenette(classes=2).classes) == 2
    shutil.rmtree(cache / "downloads")
    assert len(imagenette().train) == 24


def test_a_bad_download_is_not_used(imagenette, archive):
    write(archive, archive.read_bytes()[:-1])
    for _ in range(2):
        with pytest.raises(UserError, match="corrupted"):
            imagenette()


def test_offline_it_says_what_to_fetch_and_where_to_put_it(imagenette, server, archive, cache):
    server.shutdown()
    server.server_close()
    place = cache / "downloads" / archive.name
    with pytest.raises(UserError, match=f"(?s)download http.*/{archive.name}.* save it as {place}"):
        imagenette()
    shutil.copy(archive, place)
    assert len(imagenette().train) == 24


def test_a_local_copy_needs_no_download(imagenette, folders, cache):
    assert len(imagenette(folders).train) == 24
    assert not (cache / "downloads").exists()
