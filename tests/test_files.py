import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepbelief.files import reserved, write_atomically


def die_while_saving(path):
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    with reserved(path.parent):
        write_atomically(path, b"lost")


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_what_a_killed_run_leaves_blocks_nothing_and_goes_with_the_next(tmp_path):
    write_atomically(path := tmp_path / "model", b"old")
    process = multiprocessing.get_context("fork").Process(target=die_while_saving, args=(path,))
    process.start()
    process.join()
    assert (path.read_bytes(), len(list(tmp_path.glob(".*.partial")))) == (b"old", 1)
    with reserved(tmp_path):
        write_atomically(path, b"new")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"new", [path])


def test_writers_of_one_file_take_turns(tmp_path):
    path, contents = tmp_path / ("long" * 63), [bytes([number]) * 100_000 for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_atomically(path, content), contents))
    assert path.read_bytes() in contents
    assert list(tmp_path.iterdir()) == [path]


def test_no_folder_is_left_that_was_not_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model"):
        write_atomically(tmp_path / "absent" / "model", b"")
    with reserved(tmp_path / "unused"):
        pass
    assert not list(tmp_path.iterdir())
