import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in an empty folder, and writes text files there: `files(net_bs=...)` makes `net.bs`."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(**texts):
        for name, text in texts.items():
            (folder / name.replace("_", ".")).write_text(text)

    return write
