"""Which flags decide a run's outcome. Run ids, resuming and reports all go by this."""

from collections.abc import Mapping
from typing import Any

# Where things are kept, what is logged, and how the same mathematics is executed. Data counts by its fingerprint
# and loaded weights by `initial_weights` or `backbone_hash`, not by their paths.
NEUTRAL_FLAGS = frozenset(
    {
        *("base_path", "data_dir", "cache_path", "results_path", "checkpoint_path", "output_dir", "models_dir"),
        "weights_file",
        *("train_list", "test_list"),
        *("config", "experiment_id", "notes", "overwrite", "dry_run", "own_flags"),
        *("checkpoint_every", "savecheck", "loadcheck", "ckpt_name", "save_model", "start_from", "inference_only"),
        *("eval_epochs", "non_verbose", "disable_log", "csv_log", "tensorboard"),
        *("wandb_project", "wandb_entity", "wandb_name", "nowand"),
        *("device", "threads", "fast", "deterministic"),
    }
)


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a run's config that affects its outcome, the seed included."""
    return {name: value for name, value in config.items() if name not in NEUTRAL_FLAGS}


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """One phrase for each setting that both configs have, with different values."""
    old, new = ({"source_hash": None, "revision": 1} | settings(config) for config in (stored, asked))  # else absent
    return [f"--{name} was {old[name]}, is {new[name]}" for name in old if name in new and old[name] != new[name]]
