"""What is said about a faulty config, and where it points."""

import random

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.render import render

NET = "BrainScriptNetworkBuilder = { x = Input {2} }"


def train(text):
    return f"train = {{\n{NET}\n{text}\n}}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (train('reader = { randomize = "«sometimes»" }'), "`randomize` must be `true`, `false`, `auto` (true) or `no"),
        ("randomize = «sometimes»\n" + train(""), "not `sometimes`"),
        (train("SGD = { maxEpochs = «ten» }"), "`maxEpochs` must be a whole number of at least 0, not `ten`"),
        (train("SGD = { minibatchSize = 4:«0»*2 }"), "at least 1, not `0`"),
        (train("SGD = { L2RegWeight = «1/256» }"), "no arithmetic"),
        (train("SGD = { dropoutRate = «1» }"), "below 1"),
        (train("SGD = { maxEpochs = «2 // few» }"), "comments start with"),
        (train("SGD = { maxEpochs = «2 epochSize = 3» }"), "blanks do not separate"),
        (train("SGD = { gradUpdateType = «adagrid» }"), "did you mean `adagrad`?"),
        (train("SGD = «3»"), "must be a block"),
        (train("«SGD =»\n{ }"), "starts on the line of its `=`"),
        (train("reader = { input = { x = { format = «'dense'» } } }"), "straight double quotes"),
        (train("reader = { «deserializers» = ({ file = a }) }"), "needs the key `type`"),
        (train("action = «trian»"), "did you mean `train`?"),
        (train("action = train:«devtest»"), "the action `devtest` is not supported"),
        (train("«NDLNetworkBuilder» = { }"), "`NDLNetworkBuilder` is not supported"),  # without `older`
        ("command = train; «train» = { }", "has no network"),
        ("command = t; «t» = { action = plot }", "`modelPath`"),
        ("command = train:«tran»\n" + train(""), "did you mean `train`?"),
        ("go = { action = train }", "write `command = go`"),
        ("precision = «Float»\n" + train(""), "did you mean `float`?"),
        ("deviceId = «gpu»\n" + train(""), "a GPU's number"),
        ("«type» = float\n" + train(""), "`precision`"),
        ("train = { BrainScriptNetworkBuilder = «net.bs» }", "a record in `{ }`"),
        ("train = { BrainScriptNetworkBuilder = («3») }", "a network is needed"),
        ("train = «{»\n" + NET, "has no closing `}`"),
        (train("SGD = [ «}»"), "expected `]`"),
        (train('modelPath = «"»a #1"\nreader = { file = "b" }'), "even between quotes"),
        ("«include=nowhere»\n" + train(""), "cannot find the config file `nowhere`"),
        ("«include=$dir$/a»\n" + train(""), "before `$name$` is substituted"),
        ("train = { BrainScriptNetworkBuilder = {\nn = «$width$» } }", "`width` is not defined"),
        ("n = «$width$»\n" + train("traceLevel = $n$"), "`width` is not defined"),
        ("width = 1\n" + train("traceLevel = «$widht$»"), "did you mean `width`?"),
        (train("n = 1; traceLevel = «$n$»"), "only top-level keys are variables"),
        ("deviceId = «$DeviceId$»\n" + train(""), "`DeviceId=...`"),
        ("a = $b$; b = «$a$»\n" + train("traceLevel = $a$"), "`a` needs `b` needs `a`"),
        ('mode = a\n«if» "$mode$" == "a" then { n = 1 }\n' + train(""), "conditions work only inside the network's"),
        ("«if» $n$ == 1 then { n = 1 } else { n = 2 }", "conditions work only inside the network's block"),
        ("long = 1234567\ntrain = { BrainScriptNetworkBuilder = {\n # c\n n = $long$ + «nope» # c\n}}", "unknown name"),
        (train("«\x1b[31ma = 1»"), "colour codes"),
        (train("a = " + "[" * 20_000), "deeper than the limit"),
        ("command = train*2000\n" + train(""), "more commands than the limit"),
        (train("SGD = { minibatchSize = «1*2000000» }"), "longer than the limit"),
        ("a0 = xx\n" + "".join(f"a{i + 1} = $a{i}$$a{i}$\n" for i in range(40)) + train("b = $a40$"), "over the limit"),
        ("".join(f"a{i} = $a{i + 1}$\n" for i in range(2000)) + train("b = $a0$"), "deeper than the limit"),
    ],
    ids=lambda value: value[-40:],
)
def test_errors(refused, text, words):
    assert words in render(refused(text))


def test_an_error_in_a_substituted_value_shows_each_definition(refused):
    text = "size = $base$\nbase = 3\ntrain = { BrainScriptNetworkBuilder = {\nx = Input {«$size$»} } }"
    first = refused(text, "base=big")
    assert first.message == "unknown name `big`"
    assert [(label.span.file, label.span.column, label.message) for label in first.labels] == [
        ("a.cntk", 8, "`$size$` is `big`"),
        ("<command line>", 6, "`$base$` is `big`"),
    ]


def test_errors_point_into_included_files(refused, write):
    write("layers.bs", "\nf (x) = x + nope")
    write("more.cntk", "\n\nBrainScriptNetworkBuilder = { include 'layers.bs'\ny = f (Input {2}) }")
    first = refused("n = 1\ninclude=more.cntk")
    assert [(span.file, span.line) for span in (first.span, first.labels[0].span)] == [
        ("layers.bs", 2),
        ("more.cntk", 4),
    ]


def test_the_faults_of_all_commands_are_reported_together(survey):
    with pytest.raises(Error) as caught:
        survey(f"command = a:b\na = {{ {NET}; makeMode = 2 }}\nb = {{ BrainScriptNetworkBuilder = {{ y = z }} }}")
    assert [d.span.line for d in caught.value.diagnostics] == [2, 3]


@pytest.mark.parametrize(
    ("text", "argument", "words"),
    [
        (train("SGD = { maxEpoch = 3 }"), "", "did you mean `maxEpochs`?"),
        (train("SGD = { randomize = true }"), "", "it is a key of a text reader"),
        (train("SDG = { }"), "", "did you mean `SGD`?"),
        (train("reader = { input = { x = { dim = 2; formt = dense } } }"), "", "did you mean `format`?"),
        (train("reader = { readerType = CNTKTextFormatRaeder }"), "", "did you mean `CNTKTextFormatReader`?"),
        (train("// set, as you like (or not)"), "", "`//` is no comment"),
        (train('SGD = { traceNodeNamesReal = "a":"b" }'), "", "a value ends with its first closing bracket or quote"),
        (train("") + "\n]", "", "no bracket is open here"),
        (train(""), "tracelevl=1", "did you mean `traceLevel`?"),
        (train("SGD = { maxEpochs = 3 }"), "maxEpochs=1", "write `train=[SGD=[maxEpochs=...]]`"),
    ],
    ids=lambda value: value[-30:],
)
def test_nothing_is_ignored_silently(survey, text, argument, words):
    (warning,) = survey(text, *argument.split()).warnings
    assert words in render(warning)


def test_an_undefined_variable_is_named_even_where_nothing_needs_it(survey):
    warnings = survey("\nn = $width$\n" + train("")).warnings
    assert (warnings[-1].span.line, warnings[-1].message) == (2, "`$width$` is used, but `width` is not defined")


def test_variables_and_inherited_keys_draw_no_warning(survey):
    text = "size = 4; loadBestModel = false\n" + train("minibatchSize = $SIZE$; SGD = { continueReduce = true }")
    findings = survey(text, "maxEpochs=2", "DataDir=.")
    assert ([entry.name for entry in findings.entries], list(findings.warnings)) == (["train"], [])


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        ("readerType = DSSMReader; randomize = 1000; features = { file = a }", "reader `DSSMReader`"),
        ("deserializers = ({ type = OwnPlugin; scpFile = a })", "deserializer `OwnPlugin`"),
    ],
)
def test_a_reader_that_is_not_built_is_only_noted(survey, reader, name):
    findings = survey(train(f"reader = {{ {reader} }}"))
    (note,) = findings.notes
    assert f"{name} is not supported" in note.message
    assert (note.span.line, list(findings.warnings), len(findings.first.nodes)) == (3, [], 1)


SAMPLE = """command = train:write; n = 2; dir = "."
train = { action = "train"; modelPath = "$dir$/m"
BrainScriptNetworkBuilder = { x = Input {$n$}; y = ParameterTensor {(1:$n$)} * x; outputNodes = (y) }
SGD = [ maxEpochs = 1; minibatchSize = 2*2:4; AutoAdjust = { autoAdjustLR = none } ] # remark
reader = { deserializers = ({ type = CNTKTextFormatDeserializer; input = { x = { dim = $n$ } } }) } }
write = [ action = write; outputNodeNames = y; format = { type = real }; modelPath = m ]
"""
PIECES = [*"{}[]()\"';,:=*#$|\n\\\0é ", "$n$", "$train$", "[]", '""', "default", "\ninclude=a.cntk\n", "if ", " then "]


def test_any_text_gives_a_result_or_an_error(survey):
    generator, outcomes = random.Random(5), set()
    for _ in range(500):
        text = SAMPLE
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(text))
            text = text[:at] + generator.choice(["", *PIECES]) + text[at + generator.choice([0, 0, 1, 5]) :]
        arguments = ["n=" + generator.choice(PIECES)] * (generator.random() < 0.2)
        try:
            diagnostics = survey(text, *arguments).warnings
            outcomes.add("read")
        except Error as fault:
            diagnostics = fault.diagnostics
            outcomes.add("refused")
        assert all(d.span and d.span.line <= text.count("\n") + 2 and render(d) for d in diagnostics), text
    assert outcomes == {"read", "refused"}
