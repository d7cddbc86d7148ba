"""One rule for each operation of the node graph. Importing the modules registers their rules."""

from brainc.lowering.rules import dynamic, elementwise, products, reductions, sources, views

__all__ = ["dynamic", "elementwise", "products", "reductions", "sources", "views"]
