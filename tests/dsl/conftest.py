import pytest

from brainc.dsl.diagnostics.errors import Error
from brainc.dsl.diagnostics.source import Place, Source
from brainc.dsl.evaluate.evaluator import Evaluator
from brainc.dsl.evaluate.trampoline import Failed
from brainc.dsl.reader import parse_network
from brainc.dsl.syntax.parser import parse
from brainc.dsl.values import Array, Record


@pytest.fixture
def value():
    """The value of `it = <text>`, with arrays as lists. Further members may follow in the text."""

    def evaluate(text):
        source = Source("net.bs", f"it = {text}")
        evaluator = Evaluator(Place(source, 0, 1))

        def plain(thunk):
            result = evaluator.run(evaluator.force(thunk))
            return [plain(result.item(i)) for i in result.indices] if isinstance(result, Array) else result

        try:
            return plain(Record({}, evaluator.library, None).define(parse(source)).members["it"])
        except Failed:
            raise Error(*evaluator.diagnostics.values()) from None

    return evaluate


@pytest.fixture
def faults():
    """The diagnostics with which a network is refused."""

    def refuse(text):
        with pytest.raises(Error) as caught:
            parse_network(text, "net.bs")
        return caught.value.diagnostics

    return refuse


@pytest.fixture
def fault(faults):
    """The one diagnostic with which a network is refused."""

    def refuse(text):
        (only,) = faults(text)
        return only

    return refuse
