"""All that exists only for Mammoth and its forks: their interfaces, flags, logs and weights. See docs/mammoth.md."""
