import io

import pytest
from PIL import Image


@pytest.fixture
def png():
    """The bytes of a small image that differs with `shade`."""

    def make(shade=0):
        file = io.BytesIO()
        Image.new("RGB", (4, 4), (shade % 256, shade // 256, 9)).save(file, "PNG")
        return file.getvalue()

    return make


@pytest.fixture
def tree(tmp_path, monkeypatch, png):
    """Makes files in a fresh working folder. The nth name holds `png(n)`."""
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for shade, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(png(shade))

    return make
