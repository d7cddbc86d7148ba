"""Turns each grammar into a module of tables. After a change to one: `python -m brainc.grammar.generate`.

Importing lark and analysing the grammar take longer than all the rest of `brainc check`, so that is done ahead of time.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lark import Lark
from lark.lexer import PatternStr
from lark.parsers.lalr_analysis import Shift

FOLDER = Path(__file__).parent
MODULES = {"brainscript.lark": "tables.py", "config.lark": "config_tables.py"}

_HEAD = '''"""Generated from `{grammar}` by `python -m brainc.grammar.generate`. Do not edit."""

# ruff: noqa: E501
# fmt: off
'''


def load(grammar: str = "brainscript.lark") -> Lark:
    return Lark((FOLDER / grammar).read_text(encoding="utf-8"), parser="lalr", lexer="basic")


def tables(grammar: str = "brainscript.lark") -> str:
    """The text of the grammar's module."""
    lark = load(grammar)
    words = [t for t in lark.terminals if isinstance(t.pattern, PatternStr) and t.pattern.value.isidentifier()]
    others = sorted(
        (t for t in lark.terminals if t not in words), key=lambda t: (-t.priority, -t.pattern.max_width, t.name)
    )
    states, end = _states(lark)
    return "\n".join(
        [
            _HEAD.format(grammar=grammar),
            _table(
                "TERMINALS",
                "Name and pattern, in the order to try them.",
                [(t.name, t.pattern.to_regexp()) for t in others],
            ),
            f"IGNORED = {json.dumps(sorted(lark.ignore_tokens))}",
            f"KEYWORDS = {json.dumps({t.pattern.value: t.name for t in words}, sort_keys=True)}\n" if words else "",
            _table(
                "STATES", "Where each symbol leads; else the rule to reduce by, as (symbol, length, builder).", states
            ),
            f"END_STATE = {end}\n",
        ]
    )


def _states(lark: Lark) -> tuple[list[tuple[Any, ...]], int]:
    table = lark.parse_interactive("").parser_state.parse_conf.parse_table
    order = [table.start_states["start"]]  # lark's own numbering differs from run to run
    rows = []
    for state in order:
        shifts, rules = {}, set()
        for symbol, (action, target) in sorted(table.states[state].items()):
            if action is not Shift:
                rules.add(target)
                continue
            if target not in order:
                order.append(target)
            shifts[str(symbol)] = order.index(target)
        # Reducing whenever nothing can be shifted delays an error to the state that knows what was expected.
        if len(rules) > 1:
            raise ValueError(f"the parser takes one reduction for each state, and these share one: {rules}")
        rows.append((shifts, _reduction(rules.pop()) if rules else ()))
    return rows, order.index(table.end_states["start"])


def _reduction(rule: Any) -> tuple[str, int, str]:
    passes_on = rule.options.expand1 and len(rule.expansion) == 1 and not rule.alias
    return str(rule.origin.name), len(rule.expansion), "" if passes_on else str(rule.alias or rule.origin.name)


def _table(name: str, comment: str, rows: list[Any]) -> str:
    kind = "str, str" if name == "TERMINALS" else "dict[str, int], tuple[str, int, str] | tuple[()]"
    return f"# {comment}\n{name}: list[tuple[{kind}]] = [\n" + "".join(f"    {row!r},\n" for row in rows) + "]\n"


if __name__ == "__main__":
    for grammar, module in MODULES.items():
        (FOLDER / module).write_text(tables(grammar), encoding="utf-8")
