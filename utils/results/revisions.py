"""How often each built-in method's arithmetic has been corrected since it was released.

A revision above 1 is part of a run's settings. So a run from before a correction still opens, but it is not reused as
finished, resumed, or pooled with later runs. Raise a method's number whenever a change alters its results.
"""

REVISIONS = {"gcr": 2, "la_maml": 2, "ocm": 2, "vrmcl": 2}


def current(model: str) -> int:
    """The revision of the built-in method of that name."""
    return REVISIONS.get(model, 1)
