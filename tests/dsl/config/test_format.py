"""The outer format's rules, read through the config object."""

import math
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brainc.dsl.config.items import items_of
from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.reader import read_config


def texts(block):
    return {setting.name: setting.text for setting in block}


def sgd(config, text, *arguments):
    return config(f"command = t\nt = {{ SGD = {{ {text}\n }} }}", *arguments).command("t").block.get("SGD")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text('ab =;,\n"()[]{}', max_size=10))
def test_any_text_whose_brackets_and_quotes_pair_up_has_items(text):
    try:
        items = items_of(Place(Source("t", text), 0, len(text)))
    except Error as fault:
        assert re.search("has no closing|expected `.`, found", str(fault))
    else:
        assert re.sub(r"[\s;,]", "", text) == re.sub(r"[\s;,]", "", "".join(item.whole.text for item in items))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1;b=2,c = 3\n\n d=4", {"a": "1", "b": "2", "c": "3", "d": "4"}),
        ("a = two words = more ", {"a": "two words = more"}),
        ('a = "x;y,[" b = [1] c', {"a": "x;y,[", "b": "[1]", "c": "true"}),
        ("a [x=1]", {"a": "[x=1]"}),
        ("a = 'x'; b = \"\"", {"a": "'x'", "b": ""}),
        ("a = {\nb = (1\n)}", {"a": "{\nb = (1\n)}"}),
        ("# all\na = 1 # some\nb = 1#INF\nc = x\t#y", {"a": "1", "b": "1#INF", "c": "x"}),
        ("a = 1 // more", {"a": "1 // more"}),
        (r'a = c:\new\table; b = "\\host\dir\"', {"a": r"c:\new\table", "b": "\\\\host\\dir\\"}),
        ("a = 1; A = 2", {"A": "2"}),
        ("[ a = 1\nb = 2 ]", {"a": "1", "b": "2"}),
        ("a = $b$$B$; b = $c$-; c = 1", {"a": "1-1-", "b": "1-", "c": "1"}),
        ("a = $1$ $ $b $$ 5$", {"a": "$1$ $ $b $$ 5$"}),
        ('a = "$b$/x"; b = 1; b = 2', {"a": "2/x", "b": "2"}),
    ],
)
def test_items(config, text, expected):
    assert texts(config(text).top) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t = [a=1; b=2]\nt = [b=3]", {"a": "1", "b": "3"}),
        ("t = {a=1; b=2}\nT = [b=3]", {"a": "1", "b": "3"}),
        ("t = [a=1; b=2]\nt = {b=3}", {"b": "3"}),
        ("t = [|a=1;2|b=3]", {"a": "1;2", "b": "3"}),
        ("s = {a=1}; t = $s$; t = [b=2]", {"a": "1", "b": "2"}),
        ("s = {a=1\nb=2}; t = $s$", {"a": "1", "b": "2"}),
    ],
)
def test_blocks_merge_or_replace(config, text, expected):
    assert texts(config(text).command("t").block) == expected


def test_an_argument_merges_into_a_block_at_any_depth(config):
    block = sgd(config, "maxEpochs = 9; epochSize = 5", "t=[SGD=[maxEpochs=1]]")
    assert (block.get("maxEpochs"), block.get("epochSize")) == (1, 5)
    assert (block.find("maxEpochs").span.file, block.find("epochSize").span.line) == ("<command line>", 2)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("learningRatesPerMB", "0.1*2:1e-2", (0.1, 0.1, 0.01)),
        ("learningRatesPerMB", '"1 : 2 * 2"', (1, 2, 2)),
        ("learningRatesPerMB", "(.5:\n.25)", (0.5, 0.25)),
        ("learningRatesPerMB", "(;1;2)", (1, 2)),
        ("batchNormalizationTimeConstant", "(-1:0)", (-1, 0)),
        ("traceNodeNamesReal", r"(;c:\a;d)", (r"c:\a", "d")),
        ("traceNodeNamesReal", '("a:b":c)', ("a:b", "c")),
        ("clippingThresholdPerSample", "1#INF # no limit", math.inf),
        ("epochSize", "1e3", 1000),
        ("epochSize", "default", None),
        ("useNAG", "T", True),
        ("useNAG", '""', False),
        ("gradUpdateType", "FSAdaGrad", "fsAdagrad"),
        ("gradUpdateType", "Simple", "none"),
    ],
)
def test_typed_values(config, key, text, value):
    assert sgd(config, f"{key.upper()} = {text}").get(key) == value


def test_a_key_is_inherited_from_the_block_that_reads(config):
    command = config("traceLevel = 3; SGD = { maxEpochs = 2 }\nt = { epochSize = 7 }").command("t")
    block = command.block.get("SGD")
    assert [block.get(key) for key in ("maxEpochs", "epochSize", "traceLevel")] == [2, 7, 3]
    assert block.get("minibatchSize", (256,)) == (256,)
    with pytest.raises(Error, match=r"`t\.SGD` needs the key `minibatchSize`"):
        block.require("minibatchSize")


def test_both_spellings_of_a_reader_give_their_streams(config):
    streams = 'file = "d.ctf"; input = { x = { dim = 4; format = "Dense" }; Y = { alias = L; dim = 3 } }'
    deserializers = f"deserializers = ({{ type = CNTKTextFormatDeserializer; {streams} }}:{{ type = Other }})"
    block = config(f"t = {{ reader = {{ {streams} }}; cvReader = {{ {deserializers} }} }}").command("t").block
    for source in (block.get("reader"), block.get("cvReader").get("deserializers")[0]):
        found = source.get("input").named_blocks()
        assert {name: (s.get("dim"), s.get("format"), s.get("alias")) for name, s in found.items()} == {
            "x": (4, "dense", None),
            "Y": (3, None, "L"),
        }


@pytest.mark.parametrize("word", ["None", "none", "NONE", "false"])
def test_randomize_none_is_false(config, word):
    reader = config(f't = {{ reader = {{ randomize = "{word}" }} }}').command("t").block.get("reader")
    assert reader.get("randomize") is False


def test_an_argument_reaches_a_variable_in_any_case(config):
    assert config('rootDir = "a"\ndataDir = "$RootDir$/d"', "ROOTDIR=b").top.own("dataDir").text == "b/d"


def test_files_and_arguments_count_in_their_order(write):
    write("one", "a = 1; b = 1; c = 1; d = 1")
    write("two", "b = 2")
    write("c++/three", "c = 3")
    top = read_config(None, ["a=0", "e=0", "configFile=one+two", "CONFIGFILE=c++/three", "d=4"]).top
    assert texts(top) == {"a": "1", "b": "2", "c": "3", "d": "4", "e": "0"}


def test_an_include_is_read_once_and_found_beside_its_config(write):
    write("sub/common.cntk", "b = 2\ninclude=a.cntk")
    config = read_config(write("sub/a.cntk", "b = 1\nt = {\ninclude=..\\sub\\Common.cntk\n}"))
    assert texts(config.command("t").block) == {"b": "2"}
    assert [(w.span.line, w.message) for w in config.warnings] == [
        (2, "`a.cntk` has been read already, and is not read again")
    ]


def test_paths_start_from_the_working_directory_and_may_come_from_windows(write, tmp_path):
    write("work/Data/train.ctf", "")
    write("configs/test.ctf", "")
    text = r't = { modelPath = "out\m"; reader = { file = "data\Train.ctf" }; cvReader = { file = test.ctf } }'
    block = read_config(write("configs/a.cntk", text), ["currentDirectory=work"]).command("t").block
    assert block.get("modelPath") == str(tmp_path / "work" / "out/m")
    assert os.path.samefile(block.get("reader").get("file"), "work/Data/train.ctf")
    assert os.path.samefile(block.get("cvReader").get("file"), "configs/test.ctf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows_editors(write, encoding):
    write("more", "c\t=\té\r\n".encode(encoding))
    text = "command = t \r\n\r\ninclude=more\r\nb = 2 # é\r\n"
    assert texts(read_config(write("a", text.encode(encoding))).top) == {"command": "t", "c": "é", "b": "2"}
