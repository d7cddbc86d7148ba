import os

import pytest
from lsprotocol import types

GOOD = "x = Input {3}\ny = Tanh (x)\n"
RUNAWAY = "x = Input {3}\nf (n) = if n == 0 then 1 else f (n - 1) + f (n - 1)\ny = f (60)\n"
CONFIG = """\
dim = 3
train = {
    BrainScriptNetworkBuilder = {
        x = Input {$dim$}
        y = Tanh (x)
    }
    SGD = { maxEpochs = 1 }
}
"""


def place(diagnostic):
    start, end = diagnostic.range.start, diagnostic.range.end
    assert start.line == end.line
    return start.line, start.character, end.character


def test_an_error_comes_with_its_help_and_goes_when_it_is_fixed_or_closed(editor, net):
    net.write_text(GOOD)
    (found,) = editor.check(net, GOOD.replace("Tanh", "Tanhh"))
    assert (place(found), found.severity) == ((1, 4, 9), types.DiagnosticSeverity.Error)
    assert found.message == "unknown name `Tanhh`\nhelp: did you mean `Tanh`?"
    assert editor.check(net, GOOD) == []
    assert "expected `,` or `)`" in editor.check(net, "y = Tanh (x")[0].message
    editor.close(net)
    editor.until(lambda: not editor.shown(net))


def test_related_places_notes_and_warnings(editor, net):
    (found,) = editor.check(net, "a = Input {3}\nb = Input {4}\ny = a + b\n")
    related = [(x.location.uri, x.location.range.start.line, x.message) for x in found.related_information]
    assert related == [(net.as_uri(), 0, "`a` is [3]"), (net.as_uri(), 1, "`b` is [4]")]
    (found,) = editor.check(net, "x = Input {3}\ny = LinearLayer {2, inputRank=1, mapRank=1} (x)\n")
    assert "\nnote: inside the library" in found.message
    (found,) = editor.check(net, GOOD + "outputNode = (y)\n")
    assert (place(found), found.severity) == ((2, 0, 10), types.DiagnosticSeverity.Warning)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = Input {3}\r\n\t\ty = bad\r\n", (1, 6, 9)),
        ("x = Input {3}\ry = bad", (1, 4, 7)),
        ("\ufeffy = bad", (0, 5, 8)),
        ("s = '😀é'; y = 𝐛ad", (0, 15, 19)),  # noqa: RUF001
        ("# \f \u2028 \x85\ny = bad", (1, 4, 7)),
    ],
)
def test_ranges_count_utf16_units_in_the_editors_lines(editor, net, text, expected):
    assert [place(found) for found in editor.check(net, text)] == [expected]


@pytest.mark.parametrize("text", ["", "# nothing\n", "Twice (x) = x + x\ndim = 3\n"])
def test_a_file_without_nodes_is_no_error(editor, net, text):
    assert editor.check(net, text) == []


def test_untitled_buffers_and_odd_paths(editor, tmp_path):
    (editor.folder / "common.bs").write_text("dim = 3\n")
    assert [place(x) for x in editor.check("untitled:Untitled-1", "include 'common.bs'\ny = dim + bad")] == [
        (1, 10, 13)
    ]
    folder = tmp_path / "my nets #1 é 100%"
    folder.mkdir()
    (folder / "the lib.bs").write_text("z = bad\n")
    assert len(editor.check(folder / "a net.bs", "include 'the lib.bs'")) == 1
    editor.until(lambda: editor.shown(folder / "the lib.bs"))


def test_a_fault_in_an_included_file_shows_there_and_at_the_include(editor, net, tmp_path):
    inner = tmp_path / "inner.bs"
    inner.write_text("\nz = bad\nF (v) = v + worse\n")
    (tmp_path / "outer.bs").write_text("include 'inner.bs'\n")
    at_call, at_include = sorted(editor.check(net, "x = Input {3}\ny = F (x)\ninclude 'outer.bs'\n"), key=place)
    assert (place(at_include), at_include.message) == ((2, 0, 18), "in inner.bs:2: unknown name `bad`")
    assert at_include.related_information[0].location.uri == inner.as_uri()
    assert (place(at_call), at_call.message) == ((1, 4, 9), "in inner.bs:3: unknown name `worse`")
    editor.until(lambda: [place(found) for found in editor.shown(inner)] == [(1, 4, 7), (2, 12, 17)])
    editor.close(net)
    editor.until(lambda: not editor.shown(inner))


def test_an_includer_follows_the_unsaved_text_of_what_it_includes(editor, net, tmp_path):
    part = tmp_path / "part.bs"
    part.write_text("wide = 2 * dim\n")
    assert editor.check(net, "dim = 2\ninclude 'part.bs'\ny = Input {4} + Input {wide}\n") == []
    assert editor.check(part, "wide = 2 * dim\n") == []  # `dim` is its includer's
    editor.type(part, "wide = 3 * dim\n")
    editor.until(lambda: editor.shown(net))
    editor.close(part)
    editor.until(lambda: not editor.shown(net))

    assert editor.check(part, "wide = 2 * dim\n") == []
    editor.close(net)
    editor.until(lambda: [found.message.split("\n")[0] for found in editor.shown(part)] == ["unknown name `dim`"])


def test_files_that_include_each_other_are_both_told(editor, net, tmp_path):
    other = tmp_path / "other.bs"
    net.write_text("include 'other.bs'")
    other.write_text("include 'net.bs'")
    for file in (net, other):
        editor.check(file, file.read_text())
    editor.until(lambda: all(any("includes itself" in x.message for x in editor.shown(file)) for file in (net, other)))


def test_a_change_on_the_disk_is_followed(editor, net, tmp_path):
    assert "cannot find" in editor.check(net, "include 'late.bs'")[0].message
    assert editor.registered[0].registrations[0].method == types.WORKSPACE_DID_CHANGE_WATCHED_FILES
    (tmp_path / "late.bs").write_text(GOOD)
    event = types.FileEvent((tmp_path / "late.bs").as_uri(), types.FileChangeType.Created)
    editor.send("workspace_did_change_watched_files", types.DidChangeWatchedFilesParams([event]))
    editor.until(lambda: not editor.shown(net))


def test_a_config_has_its_keys_and_its_network_checked(editor, config):
    assert editor.check(config, CONFIG) == []
    assert [place(x) for x in editor.check(config, CONFIG.replace("{$dim$}", "{$dim$ + bad}"))] == [(3, 27, 30)]
    (found,) = editor.check(config, CONFIG.replace("maxEpochs", "maxEpoch"))
    assert place(found) == (6, 12, 20) and "did you mean `maxEpochs`?" in found.message
    (found,) = editor.check(config, CONFIG + "command = train:test\ntest = { action = test; modelPath = m }\n")
    assert found.severity == types.DiagnosticSeverity.Information and "passed over" in found.message


def test_a_variable_that_the_command_line_gives_does_not_stop_the_check(editor, config, tmp_path):
    (tmp_path / "macros.bs").write_text("F (v) = Tanh (v)\n")
    text = CONFIG.replace("y = Tanh (x)", 'include "$ConfigDir$/macros.bs"; y = F (x) + bad')
    *assumed, fault = editor.check(config, text + "deviceId = $DeviceId$\n")
    assert sorted(x.message.split()[0] for x in assumed) == ["`$ConfigDir$`", "`$DeviceId$`"]
    assert {x.severity for x in assumed} == {types.DiagnosticSeverity.Warning}
    assert fault.message.startswith("unknown name `bad`")


def test_a_burst_of_edits_gives_one_result_for_the_last(editor, net):
    editor.check(net, GOOD)
    before = len(editor.published)
    for count in range(20):
        editor.type(net, RUNAWAY + f"n = {count}")
    assert len(editor.check(net, "y = bad")) == 1
    assert [x.version for x in editor.published[before:] if x.uri == net.as_uri()] == [22]


def test_a_runaway_document_holds_up_nothing_and_its_stale_result_is_dropped(editor, net, tmp_path):
    other = tmp_path / "other.bs"
    editor.hover(other, "‸" + GOOD)
    editor.type(net, RUNAWAY + "big = array [1..5000] (i => x + i)\nall = Splice (big)\n")  # nodes earn further steps
    assert len(editor.check(other, "y = bad")) == 1
    assert "Tanh" in editor.completions(other, "y = ‸")
    assert not [x for x in editor.published if x.uri == net.as_uri()]
    assert editor.check(net, GOOD) == []
    assert [x.version for x in editor.published if x.uri == net.as_uri()] == [2]


def test_a_session_in_utf8_writes_nothing_runs_nothing_and_loads_no_torch(start_editor, tmp_path):
    folder, traps = tmp_path / "project", tmp_path / "traps"
    for trap in (folder / "pickle.py", traps / "torch.py", traps / "triton.py"):
        trap.parent.mkdir(exist_ok=True)
        trap.write_text("raise SystemExit('imported')")
    search = os.pathsep.join(filter(None, [str(traps), os.environ.get("PYTHONPATH")]))
    with start_editor(folder, "utf-8", env=os.environ | {"PYTHONPATH": search}) as editor:
        text = "p = Print ('😀'); y = bad; ‸q = 1"
        assert [place(found) for found in editor.check(folder / "net.bs", text)] == [(0, 24, 27)]
        assert "q = 1" in editor.hover(folder / "net.bs", text).contents.value
        assert editor.check(folder / "job.cntk", "stderr = log\nmodelPath = out/m\n" + CONFIG) == []
        editor.type(folder / "net.bs", RUNAWAY)
    assert (editor.status, editor.log) == (0, "")
    assert os.listdir(folder) == ["pickle.py"]
