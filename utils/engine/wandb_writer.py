"""Logging a run to Weights & Biases. Whatever goes wrong there is a warning, and training continues."""

import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from utils.conf import forked_randomness
from utils.errors import notice
from utils.results.settings import settings
from utils.results.store import Result

PATIENCE_SECONDS = 30  # for the server's answer at the start, and for the upload at the end


class WandbWriter:
    """The W&B run's id is kept in the result, and so in the checkpoint: a resumed run continues the same W&B run."""

    def __init__(self, args: Namespace, folder: Path, result: Result) -> None:
        self.result, self.folder, self.failed = result, folder, False
        self.run: Any = None
        if not result.get("wandb_id", "").startswith(result["run_id"]):
            result["wandb_id"] = f"{result['run_id']}-{secrets.token_hex(4)}"
        with self._harmless(), forked_randomness(torch.device("cpu")):
            self._open(args)

    def _open(self, args: Namespace) -> None:
        import wandb

        options: dict[str, Any] = {
            "project": args.wandb_project,
            "entity": args.wandb_entity,
            "name": args.wandb_name or f"{args.model}-{args.dataset}-{self.result['run_id']}",
            "id": self.result["wandb_id"],
            "notes": args.notes,
            "config": settings(self.result["config"]),
            "dir": self.folder.absolute(),
            "resume": "allow",
            "reinit": "create_new",  # a notebook's own W&B run stays as it is
            "settings": wandb.Settings(
                console="off", quiet=True, init_timeout=PATIENCE_SECONDS, finish_timeout=PATIENCE_SECONDS
            ),
        }
        if wandb.setup().settings.mode == "online":
            try:
                if not wandb.login(prompt=False, verify=False):
                    raise PermissionError("you are not logged in (`wandb login`)")
                self.run = wandb.init(**options)
            except Exception as error:
                notice(
                    f"Weights & Biases: {_line(error)}; logging offline, for `wandb sync {self.folder}/wandb/offline*`"
                )
                options["mode"] = "offline"
        self.run = self.run or wandb.init(**options)
        self.run.define_metric("*", step_metric="epoch")

    def write(self, epoch: int, values: Mapping[str, float]) -> None:
        """W&B's own step must rise, also after a resume. Each epoch has two: one for its losses, one for accuracies."""
        if not self.failed:
            with self._harmless():
                self.run.log({"epoch": epoch, **values}, step=2 * epoch - ("loss/total" in values), commit=True)

    def close(self) -> None:
        unfinished = sys.exc_info()[0] is not None
        if self.run:
            with self._harmless():
                self.run.summary.update({k: v for k, v in self.result["metrics"].items() if v is not None})
            with self._harmless():
                self.run.finish(exit_code=int(unfinished))

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                cause = "it is not installed (pip install wandb)" if isinstance(error, ImportError) else _line(error)
                notice(f"the run continues without Weights & Biases: {cause}")
            self.failed = True


def _line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
