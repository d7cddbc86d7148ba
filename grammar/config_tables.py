"""Generated from `config.lark` by `python -m brainc.grammar.generate`. Do not edit."""

# ruff: noqa: E501
# fmt: off

# Name and pattern, in the order to try them.
TERMINALS: list[tuple[str, str]] = [
    ('BLANK', '[^\\S\n]+'),
    ('SEPARATOR', '[;,\n]+'),
    ('STRING', '"[^"]*"'),
    ('WORDS', '[^;,\n=()\\[\\]{}"\\s]([^;,\n=()\\[\\]{}"]*[^;,\n=()\\[\\]{}"\\s])?'),
    ('EQUALS', '='),
    ('LBRACE', '\\{'),
    ('LPAR', '\\('),
    ('LSQB', '\\['),
    ('RBRACE', '\\}'),
    ('RPAR', '\\)'),
    ('RSQB', '\\]'),
]

IGNORED = ["BLANK"]

# Where each symbol leads; else the rule to reduce by, as (symbol, length, builder).
STATES: list[tuple[dict[str, int], tuple[str, int, str] | tuple[()]]] = [
    ({'items': 1, 'start': 2}, ('items', 0, 'items')),
    ({'EQUALS': 3, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'SEPARATOR': 10, 'STRING': 11, 'WORDS': 12, 'closed': 13, 'group': 14, 'key': 15, 'open': 16, 'word': 17}, ('start', 1, 'start')),
    ({}, ()),
    ({'EQUALS': 18, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'STRING': 11, 'WORDS': 12, 'group': 19, 'plain': 20, 'word': 21}, ('open', 1, 'assignment')),
    ({'inside': 22}, ('inside', 0, 'inside')),
    ({'inside': 23}, ('inside', 0, 'inside')),
    ({'inside': 24}, ('inside', 0, 'inside')),
    ({}, ('word', 1, '')),
    ({}, ('word', 1, '')),
    ({}, ('word', 1, '')),
    ({}, ('items', 2, 'items')),
    ({}, ('group', 1, 'group')),
    ({}, ('word', 1, '')),
    ({}, ('items', 2, 'items')),
    ({}, ('closed', 1, 'headed')),
    ({'EQUALS': 25, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'STRING': 11, 'WORDS': 12, 'group': 26, 'word': 27}, ('open', 1, 'flag')),
    ({'SEPARATOR': 28}, ('start', 2, 'start')),
    ({}, ('key', 1, 'key')),
    ({}, ('plain', 1, 'plain')),
    ({}, ('closed', 2, 'assignment')),
    ({'EQUALS': 29, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'STRING': 11, 'WORDS': 12, 'group': 30, 'word': 31}, ('open', 2, 'assignment')),
    ({}, ('plain', 1, 'plain')),
    ({'EQUALS': 32, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 33, 'SEPARATOR': 34, 'STRING': 11, 'WORDS': 35, 'group': 36}, ()),
    ({'EQUALS': 32, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RPAR': 37, 'SEPARATOR': 34, 'STRING': 11, 'WORDS': 35, 'group': 36}, ()),
    ({'EQUALS': 32, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RSQB': 38, 'SEPARATOR': 34, 'STRING': 11, 'WORDS': 35, 'group': 36}, ()),
    ({'EQUALS': 18, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'STRING': 11, 'WORDS': 12, 'group': 39, 'plain': 40, 'word': 21}, ('open', 2, 'assignment')),
    ({}, ('closed', 2, 'headed')),
    ({}, ('key', 2, 'key')),
    ({}, ('items', 3, 'items')),
    ({}, ('plain', 2, 'plain')),
    ({}, ('closed', 3, 'assignment')),
    ({}, ('plain', 2, 'plain')),
    ({}, ('inside', 2, 'inside')),
    ({}, ('group', 3, 'group')),
    ({}, ('inside', 2, 'inside')),
    ({}, ('inside', 2, 'inside')),
    ({}, ('inside', 2, 'inside')),
    ({}, ('group', 3, 'group')),
    ({}, ('group', 3, 'group')),
    ({}, ('closed', 3, 'assignment')),
    ({'EQUALS': 29, 'LBRACE': 4, 'LPAR': 5, 'LSQB': 6, 'RBRACE': 7, 'RPAR': 8, 'RSQB': 9, 'STRING': 11, 'WORDS': 12, 'group': 41, 'word': 31}, ('open', 3, 'assignment')),
    ({}, ('closed', 4, 'assignment')),
]

END_STATE = 2
