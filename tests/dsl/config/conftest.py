import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.reader import read_config, read_networks


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


@pytest.fixture
def config(write):
    return lambda text, *arguments: read_config(write("a.cntk", text), arguments)


@pytest.fixture
def survey(write):
    return lambda text, *arguments: read_networks(write("a.cntk", text), arguments)


@pytest.fixture
def refused(survey):
    """The first error of a config, which must point at what the text has between « and »."""

    def refused(text, *arguments):
        with pytest.raises(Error) as caught:
            survey(text.replace("«", "").replace("»", ""), *arguments)
        first = caught.value.diagnostics[0]
        if "«" in text:
            before, marked = text[: text.index("«")], text[text.index("«") + 1 : text.index("»")]
            place = ("a.cntk", before.count("\n") + 1, len(before.split("\n")[-1]) + 1, len(marked))
            assert (first.span.file, first.span.line, first.span.column, first.span.width) == place, caught.value
        return first

    return refused
