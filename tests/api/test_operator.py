"""Torch compiles, exports and transforms a module's own kernels. The reference is the network written in torch."""

import io
import json
from pathlib import Path

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close

import brainc
from brainc.runtime.eager.program import TorchProgram

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore:Sparse CSR"
)

RECURRENT = """
x = Input {4}
layers[i:0..0] = { W = ParameterTensor {(4:4), init='heNormal'} }
y = Tanh (layers[0].W * x + layers[0].W * PastValue (4, y))
outputNodes = (y)
"""
X, OTHER = torch.randn(2, 2, 3, 4, generator=torch.Generator().manual_seed(0))  # two sequences of three steps
LENGTHS = torch.tensor([3, 2])


class Model(nn.Module):
    """A padded batch in and out."""

    def __init__(self, **options):
        super().__init__()
        self.net = brainc.compile(RECURRENT, **options)

    def forward(self, x, lengths=LENGTHS):
        return self.net(brainc.Padded(x.sin(), lengths)).values * 2


class ByHand(Model):
    def forward(self, x, lengths=LENGTHS):
        (weights,), steps = self.parameters(), [torch.full((len(x), 4), 0.1)]
        for step in x.sin().unbind(1):
            steps.append(torch.tanh((step + steps[-1]) @ weights))
        return torch.stack(steps[1:], 1) * 2 * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


@pytest.fixture(autouse=True)
def only_kernels(monkeypatch, request):
    if "torch_back_end" not in request.node.name:
        monkeypatch.delattr(TorchProgram, "__call__")


@pytest.fixture(scope="module")
def model():
    return Model()


def compiled(module, **options):
    torch.compiler.reset()
    return torch.compile(module, **{"backend": "aot_eager", "fullgraph": True} | options)


def with_gradients(model, x, *others):
    y = model(x := x.clone().requires_grad_(), *others)
    return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])


def loss_of(model):
    return lambda x: model(x).square().sum()


def tangent(model):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(X, OTHER))).tangent


def recorded(model):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(model)(X, LENGTHS)(OTHER, LENGTHS.flip(0))


def for_each_sequence(model):
    def loss(parameters, x, length):
        return func.functional_call(model, parameters, (x[None], length[None])).square().sum()

    return func.vmap(func.grad(loss), (None, 0, 0))(dict(model.named_parameters()), X, LENGTHS)


def ensemble(model):
    stacked = {name: torch.stack([x, -2 * x]) for name, x in model.named_parameters()}
    return func.vmap(lambda parameters: func.functional_call(model, parameters, X))(stacked)


def mapped_backward_pass(model):
    y = model(x := X.clone().requires_grad_())
    return func.vmap(lambda dy: torch.autograd.grad(y, x, dy, retain_graph=True))(torch.stack([X, OTHER]))


def along(function, direction):
    return lambda x: func.jvp(function, (x,), (direction,))[1]


TRANSFORMS = {
    "grad": lambda model: func.grad(loss_of(model))(X),
    "vjp": lambda model: func.vjp(model, X)[1](OTHER),
    "vmap": lambda model: func.vmap(model, 1)(torch.stack([X, OTHER], 1)),
    "grad of vmap": lambda model: func.grad(loss_of(func.vmap(model)))(torch.stack([X, OTHER])),
    "vmap of grad": for_each_sequence,
    "ensemble": ensemble,
    "jacrev": lambda model: func.jacrev(model)(X),
    "jvp": lambda model: along(model, OTHER)(X),
    "jvp of jvp": lambda model: along(along(model, OTHER), X)(X),
    "hessian": lambda model: func.hessian(loss_of(model))(X),
    "dual": tangent,
    "jacobian": lambda model: torch.autograd.functional.jacobian(model, X, vectorize=True),
    "forward jacobian": lambda model: torch.autograd.functional.jacobian(model, X, False, False, True, "forward-mode"),
    "vectorised hessian": lambda model: torch.autograd.functional.hessian(loss_of(model), X, vectorize=True),
    "vmap of backward": mapped_backward_pass,
    "trace": lambda model: torch.jit.trace(model, (X, LENGTHS))(OTHER, LENGTHS.flip(0)),
    "make_fx": recorded,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_recurrence_can_be_transformed(model, name):
    assert_close(TRANSFORMS[name](model), TRANSFORMS[name](ByHand()), rtol=1e-4, atol=1e-4)


def test_the_torch_back_end_can_be_transformed():
    assert_close(for_each_sequence(Model(backend="torch")), for_each_sequence(ByHand()))


def test_the_triton_back_end_can_be_transformed():
    pytest.importorskip("triton")
    assert_close(TRANSFORMS["grad"](Model(backend="triton")), TRANSFORMS["grad"](ByHand()))


def test_one_compiled_graph_serves_all_sizes_and_all_modules_of_a_text(model):
    call = compiled(lambda model, *inputs: model(*inputs), dynamic=True)
    expected = with_gradients(ByHand(), X, LENGTHS)
    y = call(model, x := X.clone().requires_grad_(), LENGTHS)
    assert_close((y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])), expected)
    x, lengths = torch.randn(5, 7, 4, requires_grad=True), torch.tensor([7, 0, 2, 1, 7])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(call(Model(seed=1), x, lengths), ByHand(seed=1)(x, lengths))


def test_the_other_forms_compile_to_one_graph(model):
    def all_forms(parts, packed, sequence):
        return model.net(parts), model.net(packed), model.net(sequence).data

    parts = [X[0, :2], X[1]]
    forms = parts, brainc.Packed.of(parts), pack_sequence(parts, enforce_sorted=False)
    assert_close(compiled(all_forms)(*forms), all_forms(*forms))


@pytest.mark.parametrize("fullgraph", [True, False])
def test_the_data_may_decide_how_long_a_compiled_result_is(fullgraph):
    net = brainc.compile("x = Input {1}; y = BS.Sequences.Gather (x > 0, x .* x)", outputs="y")
    call = compiled(net, fullgraph=fullgraph)
    for values, kept, lengths in (([1.0, -2, 3], [[1], [9]], [1, 1]), ([-1.0, -2, 5], [[25]], [0, 1])):
        y = call(brainc.Packed(x := torch.tensor(values, requires_grad=True), torch.tensor([2, 1])))
        assert y.values.tolist() == kept and y.lengths.tolist() == lengths
        assert_close(torch.autograd.grad(y.values.sum(), x)[0], 2 * x.relu())


def test_compiled_training_drops_and_moves_the_running_statistics():
    text = "w = SparseInput {5}; y = Dropout (BatchNormalizationLayer {} (EmbeddingLayer {4} (w)))"
    results = []
    for wrap in (compiled, lambda net: net):
        net = brainc.compile(text, outputs="y", dropout_rate=0.5)
        call = wrap(net)
        torch.manual_seed(0)
        ys = [call(torch.tensor(words)) for words in ([0, 4, 2], [1, 1, 3])]
        results.append((ys, torch.autograd.grad(torch.cat(ys).pow(3).sum(), [*net.parameters()]), net.state_dict()))
    assert_close(*results)


def test_compiled_code_refuses_bad_data_as_a_module_does(model):
    with torch.no_grad(), pytest.raises(brainc.Error, match="padded to 3 steps, and has the length 4"):
        compiled(model, backend="eager")(X, torch.tensor([4, 1]))


def test_what_a_compiled_graph_cannot_hold_runs_between_graphs():
    net = brainc.compile("w = SparseInput {3}; y = EmbeddingLayer {1} (w)", outputs="y", sparse_gradients=True)
    compiled(net, fullgraph=False, backend="eager")(torch.tensor([2])).backward()
    assert [x.grad.is_sparse for x in net.parameters()] == [True]
    for words in ([2, 0], torch.eye(3).to_sparse()):
        assert_close(compiled(net.requires_grad_(False), fullgraph=False, backend="eager")(words), net(words))
    stream = brainc.compile("x = Input {1}; y = x + PastValue (1, y, defaultHiddenActivation=0)", outputs="y").stream()
    step = compiled(lambda x: stream(x * 2), fullgraph=False, backend="eager")
    assert [step(torch.ones(1, 1)).item() for _ in range(3)] == [2, 4, 6]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_compiled_function_may_run_the_backward_pass(sparse):
    net = brainc.compile("w = SparseInput {3}; y = 2 .* EmbeddingLayer {1} (w)", outputs="y", sparse_gradients=sparse)
    compiled(lambda words: net(words).sum().backward(), fullgraph=False, backend="eager")(torch.tensor([2, 0, 2]))
    assert [x.grad.to_dense().tolist() for x in net.parameters()] == [[[2], [0], [4]]]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_needs_no_module(strict):
    from brainc._computations import _network

    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(Model(), (X, LENGTHS), dynamic_shapes=({0: free, 1: free}, {0: free}), strict=strict)
    assert torch.ops.brainc.run.default in [node.target for node in program.graph.nodes]
    torch.export.save(program, file := io.BytesIO())
    _network.cache_clear()
    x, lengths = torch.randn(3, 5, 4), torch.tensor([5, 0, 2])
    assert_close(with_gradients(torch.export.load(file).module(), x, lengths), with_gradients(ByHand(), x, lengths))


def test_the_arguments_that_a_release_exported_still_run():
    """Of `Model`. The file is never rewritten."""
    arguments, model = json.loads((Path(__file__).parent / "pickles" / "operator-1.json").read_text()), ByHand()
    (y,) = torch.ops.brainc.run(*arguments, [torch.empty(0), X.sin(), *model.parameters(), LENGTHS], [])
    assert_close(y * 2, model(X))


def test_the_torch_back_end_exports_torchs_own_operators():
    net = brainc.compile("x = Input {4}; y = DenseLayer {2, activation=Tanh} (x)", outputs="y", backend="torch")
    program = torch.export.export(net, (X[0],))
    assert {node.target.namespace for node in program.graph.nodes if node.op == "call_function"} == {"aten"}
    weights, bias = net.parameters()
    assert_close(program.module()(X[1]), torch.tanh(X[1] @ weights + bias))


def test_a_first_derivative_needs_no_second():
    net = brainc.compile("x = Input {4}; t = Input {4}; y = CrossEntropyWithSoftmax (t, x)", outputs="y")
    labels = torch.eye(4)[:3]

    def loss(x):
        return net(x=x, t=labels.to_sparse())["y"].sum()

    assert_close(func.grad(loss)(X[0]), X[0].softmax(1) - labels)
    assert_close(along(loss, X[1])(X[0]), ((X[0].softmax(1) - labels) * X[1]).sum())
    for second in (func.hessian(loss), func.jacrev(func.grad(loss)), along(along(loss, X[1]), X[1])):
        with pytest.raises(brainc.Error, match="first derivatives only"):
            second(X[0])


def test_what_cannot_be_transformed_is_refused(model):
    kept = brainc.compile("x = Input {1}; y = BS.Sequences.Gather (x > 0, x)", outputs="y")
    normal = brainc.compile("x = Input {4}; y = BatchNormalizationLayer {} (x)", outputs="y")
    y, compressed = model(x := X.clone().requires_grad_()), X[0].to_sparse_csr()
    for refused, message in (
        (lambda: func.vmap(lambda x: kept(brainc.Packed(x, [1])).values)(torch.tensor([[1.0], [-1]])), "one shape"),
        (lambda: func.vmap(kept)(torch.ones(2, 1)), "would be a nested tensor"),
        (lambda: func.grad(lambda x: (normal(compressed) * x).sum())(X[0]), "to_sparse_coo"),
        (lambda: func.vmap(normal)(X), r"call `eval\(\)` first"),
        (lambda: func.vmap(model.net.stream())(X), "a stream cannot"),
        (lambda: func.functionalize(model)(X), "functionalize"),
        (lambda: along(lambda dy: torch.autograd.grad(y, x, dy), X)(X), "did not see its forward pass"),
    ):
        with pytest.raises(brainc.Error, match=message):
            refused()
