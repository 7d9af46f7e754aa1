import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import idx_bytes

from deepbelief.data import download
from deepbelief.data.dataset import Dataset
from deepbelief.data.idx import read_idx
from deepbelief.data.loading import load_dataset


def test_shrinking_averages_areas():
    images = np.random.default_rng(0).random((3, 28, 28))
    small = Dataset(images.reshape(3, -1), image_shape=(28, 28)).shrunk(7)
    np.testing.assert_allclose(small.X, images.reshape(3, 7, 4, 7, 4).mean((2, 4)).reshape(3, 49), atol=1e-6)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_damaged_idx_file_gives_a_clear_error(tmp_path, suffix):
    rng, path = np.random.default_rng(0), tmp_path / f"images{suffix}"
    images = rng.integers(256, size=(5, 4, 3))
    content = gzip.compress(idx_bytes(images), mtime=0) if suffix else idx_bytes(images)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_idx(path), images)
    for trial in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(10, len(content) - 1) if suffix else rng.choice([0, 1, *range(3, 16)])] ^= (
            rng.integers(1, 128) * 2 + 1
        )
        path.write_bytes(damaged if trial % 3 else content[: rng.integers(len(content))])
        with pytest.raises(ValueError, match="images"):
            read_idx(path)


def test_downloads_are_checked_and_cached(idx_folder, tmp_path, monkeypatch):
    sums = tuple(hashlib.md5((idx_folder / name).read_bytes()).hexdigest() for name in download.FILES)
    monkeypatch.setenv("DEEPBELIEF_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=idx_folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(download.REMOTES, "mnist", download.Remote((url,), ("0" * 32,) * 4))
        with pytest.raises(OSError, match="Could not download mnist.*MD5"):
            load_dataset("mnist")
        monkeypatch.setitem(download.REMOTES, "mnist", download.Remote((url + "absent/", url), sums))
        fetched = load_dataset("mnist")
        server.shutdown()
    np.testing.assert_array_equal(load_dataset("mnist").X, fetched.X)
    assert (fetched.X.shape, len(fetched.test), fetched.X.max()) == ((900, 64), 300, 1)
