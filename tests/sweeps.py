"""Looking at what a sweep has left on disk."""

import json

from runs import Outcome


def folders(root, pattern="*/*"):
    """The run folders that match `<model>/<run id>`."""
    return sorted(path.parent for path in root.glob(f"*/{pattern}/log.txt"))


def result(folder):
    path = folder / "result.json"
    return json.loads(path.read_text()) if path.exists() else {}


def log(folder):
    return (folder / "log.txt").read_text()


def outcome(folder):
    """The run in a folder, for `assert_same_run`."""
    return Outcome(0, f"Result: {folder / 'result.json'}", "")


def in_training(root, pattern="*/*"):
    """The folders of the runs that have saved an epoch and are not finished."""
    return [f for f in folders(root, pattern) if (own := result(f)).get("epochs") and own["status"] == "running"]
