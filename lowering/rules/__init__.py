"""One rule for each operation of the node graph. Importing the modules registers their rules."""

from brainc.lowering.rules import delays, dynamic, elementwise, products, reductions, sources, views

__all__ = ["delays", "dynamic", "elementwise", "products", "reductions", "sources", "views"]
