"""From a command line to the settings of one run.

Each layer beats those before it: the flags' defaults, the dataset's, the method's, the protocol's, the presets,
the settings of a checkpoint that is resumed, the `--config` file, the command-line flags.
"""

import copy
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from backbone import BACKBONES, backbone_options, get_backbone
from models.utils.switches import check_switches
from utils.compat import catalogue, upstream_flags
from utils.compat.best_args import best_args_file, best_values
from utils.compat.upstream_config import mammoth_values
from utils.conf import memory_of
from utils.engine.checkpoint import read_checkpoint
from utils.engine.plan import Plan
from utils.errors import Refusal
from utils.experiments.identity import CODE_SETTINGS, code_settings, is_built_in
from utils.experiments.presets import PROTOCOLS, Preset, inherited_files, matching_presets, preset_file
from utils.experiments.pretrained import has_fixed_features, pretrained_settings, registered_name
from utils.experiments.run_parser import RunParser
from utils.experiments.yaml_file import read_yaml
from utils.plugins.catalogue import Found
from utils.results.settings import settings
from utils.results.store import RESULT_FILE

SELECTORS = ("model", "dataset", "protocol", "buffer_size", "weight_dist")  # these name an experiment
SETTINGS = {"general-continual": "has no disjoint tasks", "domain-il": "is Domain-IL: its tasks bring no new classes"}


def resolve(argv: Sequence[str], stored: Mapping[str, Any] | None = None) -> Plan:
    """The run that `argv` asks for, checked as far as that is possible without its data and device.

    `stored` are the settings of an earlier run, which flags override. Without `--model` they come from `--loadcheck`.
    """
    given = RunParser().given(argv)[0]
    if stored is None and "loadcheck" in given and not given.keys() & {"model", "config"}:
        stored = stored_settings(Path(given["loadcheck"]).expanduser())
    parts = catalogue.of_run(Namespace(**stored), given.get("models_dir")) if stored else {}
    layers = Layers(argv, stored, {kind: found for kind, found in parts.items() if kind not in given})
    notices = [*layers.method.notices, *layers.unknown_flags()]
    args = layers.arguments()
    if missing := [f"--{name}" for name in layers.parser.required() if getattr(args, name) is None]:
        raise Refusal(f"--model {args.model} needs {', '.join(missing)}")
    try:
        notices += layers.check(args)
    except ValueError as error:
        raise Refusal(str(error)) from error
    return Plan(args, layers.declared, _default_settings(layers, args), layers.presets, notices, layers.given_names())


def stored_settings(path: Path) -> dict[str, Any]:
    """A checkpoint's settings, with the places of its data and, if it lies in its run's folder, of its results."""
    checkpoint, folder = read_checkpoint(path), (path if path.is_dir() else path.parent).absolute()
    config = checkpoint["result"]["config"]
    places = {name: place for name, place in checkpoint.get("paths", {}).items() if Path(place).exists()}
    if (folder / RESULT_FILE).exists() and folder.parts[-3:-1] == (config["dataset"], config["model"]):
        places["results_path"] = str(folder.parents[2])
    sources = {name: config[name] for name in ("data_dir", "train_list", "test_list", "weights_file") if name in config}
    return sources | settings(config) | places


def with_later_flags(args: Namespace, parts: Mapping[str, Found]) -> Namespace:
    """A stored run's flags, and the defaults of those that were added since."""
    parser = RunParser()
    for kind in ("dataset", "model"):
        parts[kind].entry.get_parser(parser)
    parser.add_parameters(parts["backbone"].entry, backbone_options(args.backbone))
    return Namespace(**parser.declared_defaults() | parser.taken_features() | vars(args))


def _default_settings(layers: "Layers", args: Namespace) -> dict[str, Any]:
    """What the same experiment resolves to when nothing else is given."""
    words = layers.parser.words({name: getattr(args, name, None) for name in (*SELECTORS, "models_dir")})
    plain = Layers(words, parts={kind: layers.parts[kind] for kind in ("model", "dataset")})
    defaults = plain.arguments()
    vars(defaults).pop("source_hash", None)  # so that reports mark the user's code
    if all(getattr(defaults, name) is not None for name in plain.parser.required()):
        list(plain.model.check_args(defaults) or ())
    return settings(vars(plain.simplified(defaults)))


class Layers:
    """The parser for a command line's method, dataset and backbone, and the values that its layers give."""

    def __init__(
        self, argv: Sequence[str], stored: Mapping[str, Any] | None = None, parts: Mapping[str, Found] | None = None
    ) -> None:
        self.argv, self.parser, self.stored, self.parts = argv, RunParser(), stored or {}, dict(parts or {})
        self.path = self.parser.given(argv)[0].get("config")
        self.file = self._read_file()
        self.theirs: dict[str, Any] | None = None  # what a config file of Mammoth's gives, in place of presets
        given = self._chosen()
        for name in ("model", "dataset"):
            if name not in given:
                raise Refusal(f"--{name} is needed, as in --model sarl --dataset seq-digits; `list` names the choices")
        found = [self._part(kind, given) for kind in ("model", "dataset")]
        self.method, self.model, self.dataset = found[0], found[0].entry, found[1].entry
        self.names = {each.kind: each.name for each in found}
        self.declared = self.parser.declared_defaults()
        for each in reversed(found):
            with each.explained():
                each.entry.get_parser(self.parser)
        program = self.method.program
        self.preset_file = preset_file(self.method.name, program.root.path if program else None)
        self.inherited = {} if is_built_in(self.model) else self._inherited_presets()
        self.theirs = self._mammoth_config()

        given = self._chosen()
        protocol = given.get("protocol", "paper")
        self.beneath = self.dataset.defaults(protocol) | self.parser.changed_defaults() | PROTOCOLS[protocol]
        self.pretrained: dict[str, Any] = {}
        asked = self._values()["backbone"]
        name = asked if "backbone" in self.parts else registered_name(asked)
        backbone = self._part("backbone", self._values() | {"backbone": name}).name
        self.backbone_flags = self.parser.unclaimed(backbone_options(backbone))
        self.parser.add_parameters(BACKBONES.get(backbone), backbone_options(backbone))
        self.pretrained = pretrained_settings(asked, self._values(), self._chosen())
        self.names["backbone"] = self.pretrained.get("backbone", backbone)
        self.declared = self.parser.declared_defaults() | self.declared

    def arguments(self) -> Namespace:
        """Every flag's value."""
        args = Namespace(**copy.deepcopy(self._values()), **self.parser.taken_features(), initial_weights=None)
        if getattr(args, "minibatch_size", 0) is None:
            args.minibatch_size = args.batch_size
        parts = [self.parts[kind] for kind in ("model", "dataset", "backbone")]
        carried = self.stored.keys() - self.parser.names() - set(CODE_SETTINGS)  # such as a hash of initial weights
        for further in (*(found.settings for found in parts), {name: self.stored[name] for name in carried}):
            vars(args).update(further)
        vars(args).update(code_settings(parts, args, self.stored))
        return args

    def given_names(self) -> frozenset[str]:
        """The flags that the user gave."""
        return frozenset(self._given())

    def unknown_flags(self) -> list[str]:
        """Notices for flags that belong to another backbone or to a buffer. Any other unknown word is refused."""
        notices = []
        for where, reading in zip((f"{self.preset_file}: ", f"{self.path}: ", ""), self._readings(), strict=True):
            if reading.refusals:
                raise Refusal(where + reading.refusals[0])
            notices += reading.notices
            if reading.load_best_args and self.method.program and self.theirs is None:
                notices.append(
                    "--load_best_args is ignored: no utils/best_args.py or Mammoth config goes with this file"
                )
            if reading.model_config and self.theirs is None:
                notices.append("--model_config is ignored: our presets always apply, and may differ from Mammoth's")
            ignoring = False
            for word in reading.unknown:
                if word.startswith("--") and (reason := self._inapplicable(word[2:].partition("=")[0])):
                    notices.append(f"{word.partition('=')[0]} is ignored: {reason}")
                    ignoring = "=" not in word
                elif word.startswith("--") or not ignoring:
                    try:
                        self.parser.refuse_word(word)
                    except Refusal as refusal:
                        raise Refusal(f"{where}{refusal}") from None
        return notices

    def check(self, args: Namespace) -> list[str]:
        """Refuse settings that cannot work, and return warnings about those that may not do what is meant."""
        if self.dataset.SETTING not in self.model.COMPATIBILITY:
            kind = SETTINGS.get(self.dataset.SETTING, "is class-incremental")
            raise Refusal(f"--model {args.model} cannot run on {args.dataset}, which {kind}")
        if args.optim_nesterov and not args.optim_mom:
            raise Refusal("--optim_nesterov needs --optim_mom above 0")
        notices = self.dataset.settle_scenario(args, self._chosen())
        self.dataset.check_args(args)
        check_switches(self.model, args)
        notices += [*(self.model.check_args(args) or ()), *_schedule_notices(args, self._given())]
        cached = has_fixed_features(args) and self.dataset.SETTING != "domain-il"
        if args.precision == "int16" and not cached:
            raise Refusal(
                "--precision int16 is for the feature cache: it needs --freeze all --augment 0, and no Domain-IL"
            )
        if not self.parts["backbone"].code or self.parts["backbone"].program:  # an object has been built already
            _check_backbone(args, self.parts["backbone"])
        self.simplified(args)
        return notices

    def simplified(self, args: Namespace) -> Namespace:
        """Give equal runs equal settings: `--kw 0.8 0.8 0.8 0.8` is `--kw 0.8`, and stopping at the end is no stop."""
        for name in self.backbone_flags:
            if isinstance(values := getattr(args, name), list) and len(values) == 4 and len(set(values)) == 1:
                setattr(args, name, values[:1])
        if args.stop_after and args.stop_after >= args.n_tasks:
            args.stop_after = None
        return args

    def _part(self, kind: str, values: Mapping[str, Any]) -> Found:
        if kind not in self.parts:
            self.parts[kind] = catalogue.load(kind, values[kind], values.get("models_dir"))
        return self.parts[kind]

    def _inherited_presets(self) -> dict[Path, set[str]]:
        """The preset files of the method's parents, each with the flags to which the method gives other defaults."""
        own, files = self.parser.declared_defaults() | self.parser.changed_defaults(), {}
        for parent, path in inherited_files(self.model).items():
            self.dataset.get_parser(parser := RunParser())
            parent.get_parser(parser)  # type: ignore[attr-defined]
            theirs = parser.declared_defaults() | parser.changed_defaults()
            files[path] = {name for name in own if own[name] != theirs.get(name)}
        return files

    def _read_file(self) -> dict[str, Any]:
        content = (read_yaml(Path(self.path).expanduser()) if self.path else None) or {}
        if not isinstance(content, dict):
            raise Refusal(f"{self.path} must map flags to values, as in `lr: 0.03`")
        if content.keys() & {"config", "--config"}:
            raise Refusal(f"{self.path} names another --config file; give one file")
        return content

    def _mammoth_config(self) -> dict[str, Any] | None:
        if not (program := self.method.program):
            return None
        blocks = read_yaml(self.preset_file) if self.preset_file.exists() else None
        best = any(reading.load_best_args or reading.model_config == "best" for reading in self._readings())
        settings = self.parser.declared_defaults() | self._chosen() | self.names
        if isinstance(blocks, dict):
            return mammoth_values(self.preset_file, blocks, settings, best)
        if best and (table := best_args_file(program.root.path)):
            self.preset_file = table
            return best_values(table, settings)
        return None

    def _parsed(self, values: Mapping[str, Any], where: Any) -> dict[str, Any]:
        try:
            return self.parser.given(self.parser.words(values))[0]
        except Refusal as refusal:
            raise Refusal(f"{where}: {refusal}") from None

    def _given(self) -> dict[str, Any]:
        theirs, from_file, typed = self._readings()
        return theirs.values | from_file.values | typed.values

    def _chosen(self) -> dict[str, Any]:
        """What the user gave, now or in the stored run."""
        known = self.parser.names()
        return {name: value for name, value in self.stored.items() if name in known} | self._given()

    def _readings(self) -> list[upstream_flags.Reading]:
        """Mammoth's config file, the `--config` file and the command line, with upstream's flags put into ours."""
        files = ((self.theirs or {}, self.theirs and self.preset_file), (self.file, self.path))
        layers = [(self._parsed(*file), self.parser.given(self.parser.words(file[0]))[1]) for file in files]
        layers.append(self.parser.given(self.argv))
        dataset = (layers[1][0] | layers[2][0]).get("dataset")
        return [upstream_flags.read(*layer, dataset) for layer in layers]

    def _values(self) -> dict[str, Any]:
        known, given = self.parser.names() | self.parser.changed_defaults().keys(), self._chosen() | self.names
        values = self.parser.declared_defaults() | {k: v for k, v in self.beneath.items() if k in known}
        origins: dict[str, str] = {}
        for preset, overridden in self._matching(values | given) if self.theirs is None else ():
            changes = self._parsed(preset.values, f"the preset of {self.names['model']}")
            changes = {name: value for name, value in changes.items() if name not in overridden}
            values |= changes
            origins |= dict.fromkeys(changes, preset.origin)
        self.presets = {name: origin for name, origin in origins.items() if name not in given | self.pretrained}
        return values | given | self.pretrained

    def _matching(self, values: Mapping[str, Any]) -> Iterator[tuple[Preset, set[str]]]:
        """The presets that apply, in order, each with the flags for which it does not count."""
        values = {**values, "dataset": getattr(self.dataset, "PRESETS_OF", values["dataset"])}
        for path, overridden in self.inherited.items():
            for preset in matching_presets(path, values):
                yield Preset(preset.values, f"inherited from {path.stem}"), overridden
        yield from ((preset, set()) for preset in matching_presets(self.preset_file, values))

    def _inapplicable(self, flag: str) -> str | None:
        if flag in ("buffer_size", "minibatch_size"):
            return f"{self.names['model']} has no buffer"
        if owners := [name for name in BACKBONES.names() if flag in backbone_options(name)]:
            return f"it belongs to --backbone {' or '.join(owners)}, and this run has {self.names['backbone']}"
        return None


def _schedule_notices(args: Namespace, given: Mapping[str, Any]) -> list[str]:
    notices = []
    late = [str(step) for step in args.lr_steps if step >= args.n_epochs and args.scheduler_mode == "epoch"]
    if args.lr_scheduler != "multisteplr" and given.get("lr_steps"):
        notices.append(f"--lr_steps is ignored under --lr_scheduler {args.lr_scheduler}")
    elif args.lr_scheduler == "multisteplr" and late:
        notices.append(f"with --n_epochs {args.n_epochs} the decay at --lr_steps {' '.join(late)} is never reached")
    if args.optimizer not in ("sgd", "muon") and given.get("optim_mom"):
        notices.append(f"--optim_mom is ignored by --optimizer {args.optimizer}")
    if args.optimizer != "muon" and (unused := [name for name in ("muon_lr", "muon_momentum") if name in given]):
        notices.append(f"--{unused[0]} is ignored without --optimizer muon")
    if args.validation == 1:
        notices.append("--validation 1 holds out 1% of each class; a bare --validation holds out 10%")
    return notices


_checked_backbones: set[tuple[Any, str]] = set()


def _check_backbone(args: Namespace, found: Found) -> None:
    """Build the net without memory, so that its own checks run and its size is known. A sweep does this once."""
    name = args.backbone
    options = " ".join(f"--{flag} {getattr(args, flag)}" for flag in backbone_options(name))
    if (found.entry, options) in _checked_backbones:
        return
    try:
        with torch.device("meta"):
            net = get_backbone(Namespace(**vars(args) | {"num_classes": 2}))
    except RuntimeError as error:
        raise Refusal(f"--backbone {name} cannot be built with {options}: {error}") from error
    if (size := sum(p.nbytes for p in net.parameters())) > memory_of(torch.device("cpu")) / 8:
        raise Refusal(
            f"--backbone {name} with {options} has {size / 1e9:,.0f} GB of weights, too many for this machine"
        )
    _checked_backbones.add((found.entry, options))
