"""The `SGD` block: epochs, learners, rates and checkpoints."""
