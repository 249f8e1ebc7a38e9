"""Logging to Weights & Biases, with the real client offline and its own reporting off. Nothing leaves the machine."""

import json
import signal
import struct
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from runs import assert_same_run

from utils.engine.display import Progress

pytestmark = pytest.mark.slow

FLAGS = "--model derpp --fast 0 --wandb_project p --wandb_entity team --wandb_name mine"
BLOCK = 2**15


@pytest.fixture
def offline(monkeypatch, tmp_path):
    switches = {"MODE": "offline", "ERROR_REPORTING": "false"}
    switches |= dict.fromkeys(["X_DISABLE_STATS", "X_DISABLE_META", "X_DISABLE_MACHINE_INFO"], "true")
    switches |= dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path))
    for name, value in switches.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb = pytest.importorskip("wandb")
    yield
    wandb.teardown()


def records(path):
    """An offline run is a LevelDB log of protocol buffers, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = path.read_bytes(), 7, b""
    while at < len(content):
        length, kind = struct.unpack_from("<HB", content, at + 4)
        record += content[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % BLOCK if -at % BLOCK < 7 else 0
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(record)
            record = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_continues_the_same_wandb_run(sarl, monkeypatch, offline):
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "end_epoch", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert sarl.attempt(FLAGS).status == 143
    done = sarl.train(FLAGS)
    assert "warning: the run continues" not in done.err
    logged = [record for path in sorted(done.folder.glob("wandb/offline-*/*.wandb")) for record in records(path)]
    starts = [record.run for record in logged if record.HasField("run")]
    names = [(run.run_id, run.project, run.entity, run.display_name) for run in starts]
    assert names == [(done.result["wandb_id"], "p", "team", "mine")] * 2
    assert values(starts[0].config.update)["alpha"] == done.result["config"]["alpha"]
    history = [record.history for record in logged if record.HasField("history")]
    assert [row.step.num for row in history] == [1, 2, 3, 4]
    rows = [values(row.item) for row in history]
    assert [(row["epoch"], row["loss/total"]) for row in rows[::2]] == [
        (number, epoch["loss"]) for number, epoch in enumerate(done.result["epochs"], 1)
    ]
    assert "loss/replay_logits" in rows[2] and rows[3]["accuracy/class_il"] == done.result["metrics"]["class_il"]
    assert_same_run(done, sarl.train("--model derpp --fast 0", results="plain"))


@pytest.fixture
def client(monkeypatch):
    """A stand-in for the client, which is online and logged in."""
    client = Mock()
    client.setup.return_value.settings = SimpleNamespace(mode="online")
    monkeypatch.setitem(sys.modules, "wandb", client)
    return client


def test_without_a_login_or_a_server_it_logs_offline_and_never_prompts(sarl, client):
    client.login.return_value = False
    assert "not logged in" in (first := sarl.train(FLAGS, "--stop_after 1")).err
    assert client.login.call_args.kwargs["prompt"] is False
    client.login.return_value, client.init.side_effect = True, [TimeoutError("no answer"), Mock()]
    assert "no answer; logging offline" in (second := sarl.train(FLAGS, "--stop_after 1 --overwrite")).err
    assert [call.kwargs.get("mode") for call in client.init.call_args_list] == ["offline", None, "offline"]
    assert first.folder == second.folder and len({call.kwargs["id"] for call in client.init.call_args_list}) == 2


@pytest.mark.parametrize("broken", ["import", "init", "log", "finish"])
def test_its_failure_costs_no_run(sarl, client, monkeypatch, broken):
    if broken == "import":
        monkeypatch.setitem(sys.modules, "wandb", None)
    getattr(client if broken == "init" else client.init.return_value, broken).side_effect = OSError("broken")
    done = sarl.train(FLAGS, "--stop_after 1")
    assert done.result["status"] == "finished" and done.err.count("continues without Weights & Biases") == 1


def test_nowand_turns_it_off(sarl, client):
    sarl.train(FLAGS, "--nowand --stop_after 1")
    assert client.mock_calls == []
