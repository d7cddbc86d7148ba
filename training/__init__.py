"""A config's actions: minibatch sources, learners, workers and checkpoints."""
