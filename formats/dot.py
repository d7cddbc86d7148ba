"""A network in Graphviz's language, and pictures of it."""

from __future__ import annotations

import shutil
import subprocess

from brainc.dsl.diagnostics import error
from brainc.dsl.graph import Network, Node

PICTURES = ("svg", "png", "pdf", "jpg", "jpeg", "gif", "ps", "eps")
_SECONDS = 120
_LONGEST = 2000  # Graphviz refuses strings of over 16 kB
_DELAYS = ("PastValue", "FutureValue")
_COLOURS = {"feature": "lightblue", "label": "lightblue", "criterion": "salmon", "evaluation": "khaki"}


def shape_text(node: Node) -> str:
    return " x ".join(map(str, node.type.shape))


def to_dot(network: Network) -> str:
    """Data flows upwards, and what a delay reads is dashed. As in CNTK's files, a node is known by its name."""
    colours = {node: "palegreen" for node in network.groups["output"]}
    colours |= {node: colour for group, colour in _COLOURS.items() for node in network.groups[group]}
    names = {node: _identifier(node.name, number) for number, node in enumerate(network.nodes)}
    lines = ["strict digraph {", "rankdir = BT ;", "node [ style = filled, fillcolor = white ] ;"]
    for node in network.nodes:
        shape = "box3d" if node.op.name in _DELAYS else "ellipse" if node.inputs else "box"
        colour = colours.get(node, "lightgray" if node.op.name == "LearnableParameter" else "white")
        label = f"{_text(node.name)} [{shape_text(node)}{' x *' * bool(node.type.axis)}]\\n{node.op.name}"
        lines.append(f'{names[node]} [ label = "{label}", shape = {shape}, fillcolor = {colour} ] ;')
    for node in network.nodes:
        style = " [ style = dashed ]" if node.op.name in _DELAYS else ""
        lines += [f"{names[x]} -> {names[node]}{style} ;" for x in dict.fromkeys(node.inputs)]
    return "\n".join([*lines, "}", ""])


def _text(name: str) -> str:
    """Within quotes Graphviz gives a meaning to backslashes and to HTML's entities."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name[:_LONGEST])[:_LONGEST]
    return shown.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _identifier(name: str, number: int) -> str:
    """A name that had to be changed gets its node's number, after a sign that no unchanged name has."""
    return f'"{name}"' if _text(name) == name else f'"{_text(name)}&amp;{number}"'


def draw(text: bytes, kind: str) -> bytes:
    if kind not in PICTURES:
        raise error(f"`{kind[:20]}` is not a kind of picture", help=f"use one of {', '.join(PICTURES)}")
    if (program := shutil.which("dot")) is None:
        help = "install Graphviz, or write a .dot file and open it with a viewer"
        raise error("drawing a picture needs Graphviz's program `dot`, which is not on the PATH", help=help)
    try:
        done = subprocess.run([program, f"-T{kind}"], input=text, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise error(f"Graphviz has not finished after {_SECONDS} seconds", help="write a .dot file instead") from None
    except OSError as cause:
        raise error(f"cannot start {program}: {cause.strerror}") from None
    if done.returncode:
        raise error(f"Graphviz could not draw the network: {done.stderr.decode(errors='replace').strip()[:400]}")
    return done.stdout
