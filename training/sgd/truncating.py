"""What `truncated = true` means for a network and its reader. CNTK heeded the key only with some readers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from brainc.driver.selection import Selection
from brainc.driver.splitting import check_streamable
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.reader_keys import COMPOSITE_READER
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label
from brainc.dsl.network.graph import Network, Node
from brainc.training.job import Job


def can_truncate(job: Job, sgd: Block, network: Network, nodes: Sequence[Node]) -> bool:
    """If the network needs whole sequences, it gets them where CNTK gave them, and is refused elsewhere."""
    reader, key = job.block.require("reader"), sgd.span_of("truncated")
    if not reader.section.built:  # it will be refused
        return False
    if reader.section is not COMPOSITE_READER:
        ignored, remedy = "CNTK ignored `truncated` with this reader", "CNTK cuts only with `deserializers`"
    elif not reader.get("truncated"):
        ignored, remedy = "CNTK ignored `truncated` unless the reader had it too", "to cut in both, set it above `SGD`"
    else:
        ignored = remedy = ""
    try:
        check_streamable(Selection.of(network, nodes, job.precision))
    except Error as fault:
        if not ignored:
            labels = (Label(key, "`truncated` cuts the sequences into pieces"),) if key else ()
            help = "set `truncated = false`, or use only nodes that look at the past"
            raise Error(*(replace(each, labels=labels, help=help) for each in fault.diagnostics)) from None
        message = f"{ignored}, and here too training takes whole sequences"
        job.log.report(
            Diagnostic(message, key, notes=(fault.diagnostics[0].message,), help="remove the key", severity="warning")
        )
        return False
    if ignored:
        help = f"set `truncated = false` for CNTK's results; {remedy}"
        job.log.warn(f"{ignored}, but brainc cuts the sequences, so the results differ", key, help=help)
    return True
