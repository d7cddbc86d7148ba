"""The `reader` block: minibatches from text and images."""
