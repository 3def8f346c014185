import os
import shutil
from pathlib import Path

import pytest

from uda.replacing import NotOurs, is_replaceable, sealed_path


def write(path, text, overwrite=False):
    with sealed_path(Path(path), overwrite=overwrite) as temporary:
        temporary.write_text(text)
    return Path(path)


def test_our_file_is_replaced_wherever_it_has_moved():
    write("a", "first").rename("b")
    shutil.copy2("b", "c")
    assert [write(name, "second").read_text() for name in "bc"] == ["second"] * 2
    assert {file.name for file in Path().iterdir()} == {"b", "c"}


def test_an_edit_is_seen_even_with_the_same_size_and_time():
    path = write("a", "cat")
    before = path.stat()
    path.write_text("dog")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(NotOurs, match="--overwrite"):
        write(path, "fox")
    assert ([*Path().iterdir()], path.read_text()) == ([path], "dog")
    assert write(path, "fox", overwrite=True).read_text() == "fox"


def test_an_edit_during_the_work_is_kept():
    path = write("a", "cat")
    with pytest.raises(NotOurs), sealed_path(path, overwrite=False) as temporary:
        temporary.write_text("fox")
        path.write_text("dog")
    assert path.read_text() == "dog"


def test_a_file_with_no_seal_is_replaced_only_if_nothing_is_lost():
    Path("empty").touch()
    Path("same").write_text("cat")
    assert not is_replaceable(Path("same"))
    assert all(is_replaceable(write(name, "cat")) for name in ("empty", "same"))
