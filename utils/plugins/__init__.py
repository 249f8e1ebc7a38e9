"""Running model, dataset and backbone files that are not ours, unchanged. docs/mammoth.md describes what they get.

`sources` reads such files without running them, `importer` runs them and answers their imports from `surface`, and
`catalogue` finds them by name. The other modules are Mammoth's classes and functions, made out of ours.
"""
