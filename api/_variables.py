"""Python's values as the arguments `name=value` that a network's text or a config takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

import numpy as np

from brainc.dsl.diagnostics.errors import error


def as_arguments(variables: Mapping[str, Any]) -> list[str]:
    if not isinstance(variables, Mapping):
        raise error(f"`variables` is a {type(variables).__name__}", help='pass a dict, such as {"hidden": 256}')
    for name in variables:
        if not (isinstance(name, str) and name.isidentifier()):
            raise error(f"{name!r} cannot be the name of a variable")
    return [f"{name}={_spelt(name, value)}" for name, value in variables.items()]


def _spelt(name: str, value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, Real) and math.isfinite(value):
        return repr(float(value))
    if isinstance(value, str | PathLike):
        text = fspath(value)
        if quote := next((quote for quote in "\"'" if quote not in text), None):
            return quote + text + quote
        raise error(f"the variable `{name}` has both kinds of quotes in it, which no string of BrainScript can")
    if isinstance(value, list | tuple) and value:
        return ":".join(_spelt(name, item) for item in value)
    help = "give a finite number, a bool, a string, or a list of those that is not empty"
    raise error(f"the variable `{name}` cannot be {value!r:.60}", help=help)
