"""The torch back end: primitives in torch's own operators."""
