"""Which of a script's utterances are read, and the one warning about the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from brainc.dsl.diagnostics.errors import Diagnostic, Error, Span
from brainc.formats.files import counted
from brainc.formats.speech.scripts import Script, shown
from brainc.training.readers.speech.streams import Stream, Utterance, WrongLength


@dataclass(frozen=True)
class Rules:
    """Which utterances a reader leaves out, beside those that a stream lacks."""

    is_old: bool  # then keys may repeat, a wrong length is no error, and it is one to lose more than half
    max_errors: int
    longest: int  # in frames; 0 is any
    longest_key: str


class _Loss(NamedTuple):
    """Why an utterance is left out."""

    cause: str
    example: str  # what is said of it, if it is the first with that cause
    is_missing: bool = False


def usable(
    script: Script, streams: Sequence[Stream], rules: Rules, warn: Callable[[Diagnostic], None]
) -> list[Utterance]:
    repeats = Counter(entry.key for entry in script.entries)
    kept, losses, errors = [], [], 0
    for number, entry in enumerate(script.entries):
        utterance = Utterance(number, entry.key, entry.frames)
        try:
            loss = _loss(utterance, streams, rules, is_repeated=repeats[entry.key] > 1)
        except Error as fault:
            errors += not (rules.is_old and isinstance(fault, WrongLength))
            if errors > rules.max_errors:
                note = f"the reader's `maxErrors`, {rules.max_errors}, is how many faulty utterances may be left out"
                raise Error(*(replace(each, notes=(*each.notes, note)) for each in fault.diagnostics)) from None
            loss = _faulty(fault)
        if loss:
            losses.append(loss)
        else:
            kept.append(utterance)
    if losses:
        report = _report(script, losses)
        if not kept or (rules.is_old and 2 * sum(loss.is_missing for loss in losses) > len(script.entries)):
            raise Error(replace(report, message=f"{report.message}, which is too many", severity="error"))
        warn(report)
    return kept


def _loss(utterance: Utterance, streams: Sequence[Stream], rules: Rules, *, is_repeated: bool) -> _Loss | None:
    key = shown(utterance.key)
    if not utterance.frames:
        return _Loss("without frames", key)
    if 0 < rules.longest < utterance.frames:
        return _Loss(f"longer than `{rules.longest_key}`, which is {rules.longest}", key)
    if is_repeated and not rules.is_old:
        return _Loss("with a key that occurs more than once", key)
    for stream in streams:
        if not stream.has(utterance):
            hint = f"; it has keys such as {shown(stream.other_key)}" if stream.other_key else ""
            return _Loss(f"not in {stream.path}", key + hint, is_missing=True)
    return None


def _faulty(fault: Error) -> _Loss:
    found = fault.diagnostics[0]
    place = f"{found.span.file}:{found.span.line}: " if found.span and found.span.line else ""
    return _Loss("of the wrong length" if isinstance(fault, WrongLength) else "faulty", place + found.message)


def _report(script: Script, losses: Sequence[_Loss]) -> Diagnostic:
    """It counts them by their causes, and names the first of each."""
    counts, firsts = Counter(loss.cause for loss in losses), {loss.cause: loss.example for loss in reversed(losses)}
    total, verb = counted(len(script.entries), "utterance"), "are" if losses[1:] else "is"
    help = "files are joined by key: an utterance's name with its folders, less its extension"
    return Diagnostic(
        f"{len(losses)} of the {total} of {script.path} {verb} left out",
        Span(script.path),
        notes=tuple(f"{count} {cause}; the first: {firsts[cause]}" for cause, count in counts.items()),
        help=help if any(loss.is_missing for loss in losses) else "",
        severity="warning",
    )
