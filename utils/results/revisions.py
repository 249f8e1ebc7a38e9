"""How often each built-in method's arithmetic has been corrected since it was released.

A revision above 1 is part of a run's settings. So a run from before a correction still opens, but it is not reused as
finished, resumed, or pooled with later runs. Raise a method's number whenever a change alters its results.
"""

REVISIONS: dict[str, int] = {}


def current(model: str) -> int:
    """The revision of the built-in method of that name."""
    return REVISIONS.get(model, 1)
