"""The training loop, the step runner, evaluation and checkpoints."""
