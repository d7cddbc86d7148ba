"""The basic definitions of the standard library, with the types and the attributes that they give."""

import json

import pytest

from brainc.dsl.evaluate import stdlib
from brainc.dsl.reader import parse_network
from brainc.dsl.syntax.parser import parse

PRELUDE = """
x = Input {3}; c = Input {1}; im = Input {(4:3:2)}; s = Input {9, sparse=true}
W = ParameterTensor {(5:3)}; t = DynamicAxis (); i = PackedIndex (x, Where (c))
"""
UNARY = "Abs Acos Asin Asinh Atanh Cosh Cosine Exp Floor Log Negate Pass Reciprocal RectifiedLinear Sigmoid Sin Sinh"
BINARY = "Plus Minus ElementTimes LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual"
REDUCTIONS = "ReduceSum ReduceMean ReduceLogSum ReduceMin ReduceMax ReduceProd Argmin Argmax"

# An expression, then its node as "operation shape axis", with some of its attributes.
NODES = {
    **{f"{name} (x)": f"{name} 3 *" for name in f"{UNARY} Atan Sqrt StopGradient Tanh".split()},
    **{f"{name} (c, x)": f"{name} 3 *" for name in BINARY.split()},
    **{f"{name} (c, x)": "ElementTimes 3 *" for name in ("Scale", "DiagTimes", "ColumnElementTimes")},
    "ElementDivide (c, x)": "ElementDivide 3 *",
    **{f"{r} (im)": f"ReduceElements 1 * reduction='{r.removeprefix('Reduce').lower()}'" for r in REDUCTIONS.split()},
    "RowElementTimes (c, x)": "ElementTimes 3 *",
    "ErrorPrediction (x, x)": "ClassificationError 1 -",
    "ColumnwiseCrossProduct (x, x)": "KhatriRaoProduct 9 *",
    "RNNStack (x, Parameter {0, 0}, hiddenSize=4, rnnMode='gru')": "OptimizedRNNStack 4 *",
    "BS.RNNs.RecurrentBirectionalLSTMPStack (4, x)[0].h": "RowStack 8 *",
    "ReLU (x)": "RectifiedLinear 3 *",
    "Ceil (x)": "Negate 3 *",
    "Round (x)": "Floor 3 *",
    "Clip (0, c, x)": "Clip 3 *",
    "Input {(2:(3:4)), dynamicAxis=DynamicAxis ()}": "InputValue 2:3:4 y.dynamicAxis",
    "Input {2, dynamicAxis='t'}": "InputValue 2 t",
    "SparseInput {7, dynamicAxis=t}": "SparseInputValue 7 t sparse",
    "ImageInput {4, 5, 3}": "InputValue 4:5:3 *",
    "SparseImageInput {4, 5, 3, imageLayout='HWC'}": "SparseInputValue 3:4:5 * sparse",
    "Parameter {2, 3}": "LearnableParameter 2:3 - learningRateMultiplier=1.0",
    "LearnableParameter {2, 3}": "LearnableParameter 2:3 -",
    "Times (ParameterTensor {(2:Inferred)}, x)": "Times 2 * outputRank=1 contracted=1",
    "Constant (2)": "LearnableParameter 1:1 - value=2.0 learningRateMultiplier=0.0 literal=False",
    "ConstantTensor (2, (3:4))": "LearnableParameter 3:4 - value=2.0",
    "ConstantFromString ('1 2')": "LearnableParameter 1:2 - learningRateMultiplier=0.0",
    "NewReshape (im, (0:2))": "Reshape 12:2 *",
    "NewReshape (s, (3:3))": "Reshape 3:3 * sparse",
    "NewReshape (im, 1, beginAxis=2, endAxis=2)": "Reshape 4:1:3:2 *",
    "ReshapeDimension (im, 1, (2:2))": "Reshape 2:2:3:2 *",
    "FlattenDimensions (im, 2, 2)": "Reshape 4:6 *",
    "SplitDimension (im, 1, 4)": "Reshape 1:4:3:2 *",
    "Reshape (im, 24)": "Reshape 24 *",
    "Reshape (im, 24, imageWidth=4, imageHeight=2)": "Reshape 3:4:2 *",
    "Reshape (W, 3)": "Reshape 3:5 -",
    "Slice (-2, 0, im, axis=2)": "Slice 4:2:2 * axis=1 begin=1 end=3",
    "Slice (1, -1, s, axis=-1)": "TimeSlice 9 s[1:-1] sparse begin=1 end=-1",
    "Slice (0, 0, x, axis=-1)": "Pass 3 *",
    "RowSlice (1, 2, s)": "Slice 2 * begin=1 end=3",
    "Splice (x : c : 1)": "RowStack 5 * axis=0",
    "RowStack ((x : c), axis=3)": "RowStack 3:1:2 * axis=2",
    "RowRepeat (im, 3)": "RowStack 4:3:6 * axis=2",
    "Transpose (x)": "TransposeDimensions 1:3 * axis1=0 axis2=1",
    "TransposeDimensions (im, 3, 1)": "TransposeDimensions 2:3:4 * axis1=2 axis2=0",
    "Crop (im, Input {(2:2:1)}, xOffset=2, yOffset=1)": "Crop 2:2:2 * offsets=(2,1)",
    "Softmax (im)": "Softmax 4:3:2 * axes=(0,1,2)",
    "Softmax (im, axis=2)": "Softmax 4:3:2 * axes=(1,)",
    "LogSoftmax (x)": "LogSoftmax 3 * axes=(0,)",
    "Hardmax (x)": "Hardmax 3 * axes=(0,)",
    "ReduceSum (im, axis=(3:1))": "ReduceElements 1:3:1 * axes=(0,2) over=None",
    "ReduceSum (im, axis=2, keepDimensions=false)": "ReduceElements 4:2 * axes=(1,)",
    "ReduceSum (im, axis=0, keepDimensions=true)": "ReduceElements 1:1:1 * axes=(0,1,2)",
    "ReduceSum (x, axis=1, keepDimensions=false)": "ReduceElements 1 *",
    "ReduceSum (im, axis='sequence')": "ReduceElements 4:3:2 per_sequence axes=() over='sequence'",
    "ReduceSum (im, axis=-3)": "ReduceElements 4:3:2 - axes=() over='batch'",
    "ReduceSum (im, axis='all')": "ReduceElements 1 - axes=(0,1,2) over='batch'",
    "ReduceSum (W, axis=-1)": "ReduceElements 1 - axes=(0,1) over=None",
    "SumElements (im)": "ReduceElements 1 - reduction='sum' over='batch'",
    "SumColumnElements (im)": "ReduceElements 1 * reduction='sum' over=None",
    "Times (x, c)": "Times 3:1 * contracted=0",
    "Times (x, x, outputRank=0)": "Times 1 * contracted=1",
    "Times (im, W, outputRank=3)": "Times 4:3:2:5:3 * contracted=0",
    "TransposeTimes (x, x)": "TransposeTimes 1 *",
    "TransposeTimes (Parameter {0, 6}, im)": "TransposeTimes 6:3:2 *",
    "Where (c > 0)": "Where 1 Where(c_>_0)",
    "PackedIndex (x, Where (c))": "PackedIndex 1 Where(c)",
    "GatherPacked (i, s)": "GatherPacked 9 Where(c) sparse",
    "GatherPacked (c, W)": "GatherPacked 5 *",
    "GatherPacked (x, W)": "GatherPacked 5:3 *",
    "GatherPacked (0, ConstantTensor (1, 4))": "GatherPacked 1 -",
    "ScatterPacked (x, i, W)": "ScatterPacked 5:3 *",
    "ReconcileDynamicAxis (s, i)": "ReconcileDynamicAxis 9 Where(c) sparse",
    "ReconcileMBLayout (W, x)": "ReconcileDynamicAxis 5:3 *",
    "CastAs (i, x)": "ReconcileDynamicAxis 3 Where(c)",
    "PastValue (0, s)": "PastValue 9 * sparse timeStep=1 defaultHiddenActivation=0.1",
    "Delay (3, x, initialState=1)": "PastValue 3 *",
    "FutureValue (3, x, timeStep=2, defaultHiddenActivation=0)": "FutureValue 3 * timeStep=2",
    "new ComputationNode { operation = 'Exp'; inputs = _AsNodes (x) }": "Exp 3 *",
    "BS.Constants.Zero": "LearnableParameter 1 - value=0.0",
    "BS.Constants.One": "LearnableParameter 1 - value=1.0",
    "BS.Constants.OnesTensor (2:2)": "LearnableParameter 2:2 - value=1.0",
    "BS.Constants.Range (3)": "LearnableParameter 3:1 - values=[0.0,1.0,2.0]",
    "BS.Constants.ZeroesLike (im)": "ReconcileDynamicAxis 1 *",
    "BS.Constants.ZeroSequenceLike (im)": "ReconcileDynamicAxis 1 *",
    "BS.Constants.OnesLike (im)": "ReconcileDynamicAxis 1 *",
    "BS.Constants.ZeroesLike1 (im)": "If 4:3:2 *",
    "BS.Boolean.Not (x)": "Minus 3 *",
    "BS.Boolean.And (x, c)": "ElementTimes 3 *",
    "BS.Boolean.Or (x, c)": "Minus 3 *",
    "BS.Boolean.Xor (x, c)": "Plus 3 *",
    "BS.Boolean.If (c, x, 0)": "If 3 *",
    "BS.Boolean.Toggle (c)": "Plus 1 *",
    "BS.Sequences.Gather (c, s)": "GatherPacked 9 Where(c) sparse",
    "BS.Sequences.Scatter (c, BS.Sequences.Gather (c, s))": "ScatterPacked 9 * sparse",
    "BS.Sequences.First (s)": "SequenceFirst 9 per_sequence sparse",
    "BS.Sequences.Last (BS.Sequences.Last (x))": "SequenceLast 3 per_sequence",
    "BS.Sequences.BroadcastSequenceAs (c, BS.Sequences.Last (x))": "ReconcileDynamicAxis 3 *",
    "BS.Sequences.Map (Tanh, x)": "Tanh 3 *",
    "BS.Sequences.PastValueWindow (4, x).value": "RowStack 3:4 per_sequence",
    "BS.Sequences.PastValueWindow (4, x, axis=3).valid": "RowStack 1:1:4 per_sequence",
    "BS.Loop.Previous (x)": "PastValue 3 * defaultHiddenActivation=0.1",
    "BS.Loop.Next (x, initialState=2)": "FutureValue 3 *",
    "BS.Loop.PreviousOrDefault (x)": "PastValue 3 *",
    "BS.Loop.NextOrDefault (x, defaultValue=Constant (1))": "FutureValue 3 *",
    "BS.Loop.IsFirst (x)": "PastValue 1 * timeStep=1 defaultHiddenActivation=1.0",
    "BS.Loop.IsLast (x)": "FutureValue 1 * timeStep=1 defaultHiddenActivation=1.0",
    "BS.Loop.IsFirstN (2, x)": "PastValue 1 * timeStep=2",
    "BS.Loop.IsLastN (2, x)": "FutureValue 1 * timeStep=2",
    "BS.Loop.Iteration (x)": "Plus 1 *",
    "BS.Loop.Count (x)": "ReduceElements 1 per_sequence over='sequence'",
}
VALUES = {
    "Length ('abc') : Length (1 : (2 : 3)) : Length (None)": [3, 2, 0],
    "Repeat (3, 'a')": ["a", "a", "a"],
    "Identity (4) : Min (1, 2) : Max (1, 2) : Sign (-3) : Sign (0) : Fac (5)": [4, 1, 2, -1, 0, 120],
    "IntDiv (7, 2) : IntDiv (-7, 2) : Mod (7, 2) : Mod (-7, 2)": [3, -3, 1, -1],
    "Format (3, '') : Format (1 / 3, '.2') : Format (true, '') : Format ((1 : 2), '')": ["3", "0.33", "true", "1 : 2"],
    "Replace ('a.b.c', '.', '__') : Substr ('hello', 1, 3) : Substr ('hello', -2, 5)": ["a__b__c", "ell", "lo"],
    "_ConcatArrays (1, (2 : 3))": [1, 2, 3],
    "_ForceResizeArray (3, (1 : 2))": [1, 2, 2],
    "Length (_ForceResizeArray (1, (1 : 2))) : Length (_AsArray (5)) : _Count (1 : (2 : 3))": [1, 1, 3],
    "Chr (65)": "A",
    "Print (0.5, format='.3')": "0.500",
    "if true then 1 else Fail ('unused')": 1,
    "IsArray (1 : 2) : IsArray (1) : IsDouble (1) : IsDouble (true) : IsBool (true)": [True, False, True, False, True],
    "IsSameObject (None, BS.Constants.None) : BS.Constants.IsNone ([||])": [True, False],
    "BS.Constants.True : BS.Constants.False : BS.Boolean.True : BS.Boolean.False": [1, 0, 1, 0],
}


@pytest.mark.parametrize(("expression", "expected"), NODES.items())
def test_node(expression, expected):
    network = parse_network(f"{PRELUDE} y = {expression}")
    node, (operation, shape, axis, *facts) = network.find("y"), expected.split()
    assert (node.op.name, ":".join(map(str, node.type.shape))) == (operation, shape)
    assert (node.type.axis.name.replace(" ", "_") if node.type.axis else "-") == axis
    assert node.type.sparse == ("sparse" in facts)
    assert set(facts) - {"sparse"} <= {f"{name}={value!r}".replace(" ", "") for name, value in node.attrs.items()}
    assert not network.warnings
    assert all(json.dumps(node.attrs) and node.span.file == "<text>" for node in network.nodes)


@pytest.mark.parametrize(("expression", "expected"), VALUES.items())
def test_value(value, expression, expected):
    assert value(expression) == expected


def test_printing_goes_to_standard_error_and_cannot_steer_the_terminal(value, capsys):
    assert value("Print ('a' + Chr (27)) : new Debug { say = 'n'; value = 2 }") == ["a\x1b", 2]
    assert capsys.readouterr() == ("", "a\\x1b\nn: 2\n")


def test_splitting_a_file_by_its_first_column_finds_what_the_parser_finds():
    places = stdlib.definitions().values()
    whole = [member.place for source in {place.source for place in places} for member in parse(source)]
    assert len(whole) == len(places)
    assert set(whole) == {member.place for place in places for member in parse(*place)}


def test_a_users_record_finds_its_fields_in_the_scopes_around_it():
    text = "Rows(x, beginIndex, endIndex, axis=1, tag='') = new ComputationNode { operation = 'Slice'; inputs = x }"
    network = parse_network(f"{text}; y = Rows (Input {{(2:5)}}, 1, 4, axis=2, tag='output')")
    assert [node.type.shape for node in network.groups["output"]] == [(2, 3)]


def test_a_field_that_cntk_does_not_read_is_not_taken_from_the_scopes_around():
    network = parse_network("axis = 2; y = new ComputationNode { operation = 'Softmax'; inputs = Input {(2:5)} }")
    assert network.find("y").attrs["axes"] == (0, 1)
