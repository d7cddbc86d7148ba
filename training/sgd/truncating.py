"""What `truncated = true` means for a network and its reader. CNTK heeded the key only with some readers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from brainc.driver.selection import Selection
from brainc.driver.splitting import check_streamable
from brainc.dsl.config import older_keys
from brainc.dsl.config.blocks import Block
from brainc.dsl.config.reader_keys import COMPOSITE_READER, SPEECH
from brainc.dsl.diagnostics.errors import Diagnostic, Error, Label
from brainc.dsl.network.graph import Network, Node
from brainc.training.job import Job


def truncates(job: Job, sgd: Block, network: Network, nodes: Sequence[Node]) -> bool:
    """The older readers do not heed the key. One of them cuts whenever it is given a number of sentences."""
    reader = job.block.require("reader")
    if reader.section not in older_keys.READERS.values():
        return bool(sgd.get("truncated")) and _can_truncate(job, sgd, network, nodes)
    if reader.section is not older_keys.LM_READER or not reader.get("nbruttsineachrecurrentiter", (1,))[0]:
        return False
    try:
        check_streamable(Selection.of(network, nodes, job.precision))
    except Error as fault:
        message, span = "training takes whole sentences, where CNTK cut them", reader.span_of("readerType")
        job.log.report(Diagnostic(message, span, notes=(fault.diagnostics[0].message,), severity="warning"))
        return False
    return True


def _can_truncate(job: Job, sgd: Block, network: Network, nodes: Sequence[Node]) -> bool:
    """If the network needs whole sequences, it gets them where CNTK gave them, and is refused elsewhere."""
    reader, key = job.block.require("reader"), sgd.span_of("truncated")
    if not reader.section.built:  # it will be refused
        return False
    if reader.section not in (COMPOSITE_READER, *SPEECH):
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
