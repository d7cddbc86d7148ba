"""The objects of a config that is all BrainScript."""

import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.evaluate.actions import actions, top_level
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.syntax.parser import parse


def configured(text):
    source = Source("all.bs", text)
    return actions(top_level(Evaluator(Place(source, 0, 1)), parse(source)))


def test_actions_are_records_that_run_nothing():
    (train,) = configured("""
        modelPath = 'm'; size = 3; unused = oops
        actions = new TrainAction {
            createNetwork () = new ComputationNetwork { x = Input {size} }
            optimizer = new SGDOptimizer { rates = 0.5 : (0.25 : 2 * 2) }
            reader = new DataReaderPlugin { x = { dim = size } } }""")
    optimizer, reader = train.get("optimizer"), train.get("reader")
    assert [x.kind for x in (train, optimizer, reader)] == ["TrainAction", "SGDOptimizer", "DataReaderPlugin"]
    assert (optimizer.names, optimizer.get("rates"), optimizer.span_of("rates").line) == (["rates"], (0.5, 0.25, 4), 5)
    assert (reader.get("x").get("dim"), train.get("modelPath"), train.get("other"), train.get("Exp")) == (
        3,
        "m",
        None,
        None,
    )
    assert [(x.name, x.options["shape"]) for x in train.network().roots] == [("x", (3,))]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("actions = 3", "not the number 3"),
        ("other = 3", "not nothing"),
        ("actions = new TrainAction {}", "needs a function `createNetwork`"),
        ("actions = new TrainAction { createNetwork () = 1 }", "a network is needed here"),
    ],
)
def test_faulty_actions(text, says):
    with pytest.raises(Error, match=says):
        configured(text)[0].network()
