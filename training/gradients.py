"""The function that gives a training step its gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from torch import Tensor

from brainc.driver.tables import Table
from brainc.dsl.network.graph import Node
from brainc.lowering.gradients import differentiate, gradients_of_sum
from brainc.lowering.ir import build as b
from brainc.lowering.ir.graph import Graph, Value
from brainc.lowering.row_gradients import rows_of
from brainc.runtime.backends import Backend
from brainc.runtime.eager.program import TorchProgram
from brainc.runtime.layout import Layouts
from brainc.runtime.staged import Receiver, StagedFunction, WithAutograd
from brainc.training.log import Log


def gradient_name(name: str) -> str:
    return f"gradient of {name}"


def check_gradient(node: Node, criterion: Value, parameters: Graph, log: Log) -> None:
    if not any(differentiate([(criterion, b.filled(1, criterion.type))], parameters).values()):
        message = f"no gradient reaches any parameter from `{node.name}`, so training cannot improve it"
        help = (
            "none passes a count of errors, a comparison, `Hardmax`, `Floor` or `StopGradient`; "
            "train a smooth criterion, and list this one in `evaluationNodes`"
        )
        log.warn(message, node.span, help=help)


def with_gradients(
    backend: Backend,
    outputs: Graph,
    of: Value,
    wanted: Graph,
    tables: Mapping[str, Table],
    buckets: Sequence[Sequence[str]],
    into: Collection[str],
) -> Callable[..., dict[str, Tensor]]:
    """Like `Backend.function_with_gradients`, but a gradient whose key is in `tables` has only the step's rows.

    With `buckets` it is a `StagedFunction`, which hands those over in their order. On the native back end, each call
    gives the tensors for the results in `into`.
    """
    if backend.name == "torch":
        return _picking_rows(WithAutograd(TorchProgram({**outputs, "": of}, backend.device), wanted), tables)
    gradients = gradients_of_sum(of, wanted, backend.vector_bytes)
    gradients |= {key: rows_of(gradients[key], table.shape, table.rows) for key, table in tables.items()}
    lent = gradients if backend.learning and backend.name == "triton" else into
    if not buckets:
        return backend.function({**outputs, **gradients}, lent)
    early = {name: gradients[name] for bucket in buckets for name in bucket}  # a plan keeps to its outputs' order
    return backend.staged_function({**outputs, **early, **gradients}, buckets, lent)


def _picking_rows(dense: StagedFunction, tables: Mapping[str, Table]) -> StagedFunction:
    def picked(tensors: Mapping[str, Tensor], layouts: Layouts, receive: Receiver | None = None) -> dict[str, Tensor]:
        results = dense(tensors, layouts, receive)
        return results | {key: results[key].reshape(x.shape)[tensors[x.axis.name]] for key, x in tables.items()}

    return picked
