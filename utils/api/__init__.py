"""The Python API, which `sarl` exports. It turns keywords and objects into what the command line runs."""
