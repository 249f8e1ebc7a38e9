"""From a command line to runs: configuration, sweeps and launchers."""
