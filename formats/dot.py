"""Graphviz: names as harmless text in its language, the plain graph that CNTK's `plot` writes, and pictures."""

from __future__ import annotations

import re
import shutil
import subprocess

from brainc.dsl.diagnostics.errors import error
from brainc.dsl.diagnostics.render import printable
from brainc.dsl.network.graph import Network, Node

PICTURES = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "ps", "eps")
_SECONDS = 120
_LONGEST = 400  # characters; Graphviz refuses strings of over 16 kB
_PLAIN_NAME = re.compile(rf"[\w.\[\]]{{1,{_LONGEST}}}", re.ASCII)
_ENTITIES = str.maketrans({"\\": "\\\\", "&": "&amp;", '"': "&quot;", "<": "&lt;", ">": "&gt;"})
_COLOURS = {"feature": "lightblue", "label": "lightblue", "criterion": "salmon", "evaluation": "khaki"}


def shortened(text: str, longest: int) -> str:
    """Printable, and without its middle if it is too long."""
    shown = printable(text)
    return shown if len(shown) <= longest else f"{shown[: longest // 2 - 3]}...{shown[-(longest // 2) :]}"


def escaped(text: str) -> str:
    """For a label, in quotes or of the HTML kind. In both, Graphviz gives a meaning to backslashes and entities."""
    return shortened(text, _LONGEST).translate(_ENTITIES)


def identifier(node: Node, number: int) -> str:
    """As in CNTK's files, a node is known by its name. Graphviz copies that into an SVG, so an odd one is a number."""
    return f'"{node.name}"' if _PLAIN_NAME.fullmatch(node.name) else f'"node {number}"'


def shape_text(node: Node) -> str:
    return " x ".join(map(str, node.type.shape))


def to_dot(network: Network) -> str:
    """Data flows upwards, and what a delay reads is dashed."""
    colours = {node: "palegreen" for node in network.groups["output"]}
    colours |= {node: colour for group, colour in _COLOURS.items() for node in network.groups[group]}
    names = {node: identifier(node, number) for number, node in enumerate(network.nodes)}
    lines = ["strict digraph {", "rankdir = BT ;", "node [ style = filled, fillcolor = white ] ;"]
    for node in network.nodes:
        shape = "box3d" if node.op.late else "ellipse" if node.inputs else "box"
        colour = colours.get(node, "lightgray" if node.op.name == "LearnableParameter" else "white")
        sizes = f"{shape_text(node)} x *" if node.type.axis else shape_text(node)
        label = f"{escaped(node.name)} [{sizes}]\\n{node.op.name}"
        lines.append(f'{names[node]} [ label = "{label}", shape = {shape}, fillcolor = {colour} ] ;')
    for node in network.nodes:
        style = " [ style = dashed ]" if node.op.late else ""
        lines += [f"{names[x]} -> {names[node]}{style} ;" for x in dict.fromkeys(node.inputs)]
    return "\n".join([*lines, "}", ""])


def draw(text: str, kind: str) -> bytes:
    if kind not in PICTURES:
        raise error(f"`{kind[:20]}` is not a kind of picture", help=f"use one of {', '.join(PICTURES)}")
    instead = "write a .dot file and open it with a viewer"
    if (program := shutil.which("dot")) is None:
        message = "drawing a picture needs Graphviz's program `dot`, which is not on the PATH"
        raise error(message, help=f"install Graphviz, or {instead}")
    try:
        done = subprocess.run([program, f"-T{kind}"], input=text.encode(), capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise error(f"Graphviz has not finished after {_SECONDS} seconds", help=instead) from None
    except OSError as cause:
        raise error(f"cannot start {program}: {cause.strerror}", help=instead) from None
    if done.returncode or not done.stdout:
        reason = done.stderr.decode(errors="replace").strip()[:400] or f"it ended with status {done.returncode}"
        raise error(f"Graphviz could not draw the network: {reason}", help=instead)
    return done.stdout
