"""Whether a user's files were written for Mammoth. They are ours until they use something that only Mammoth has."""

import ast
import functools
from collections.abc import Iterable, Iterator, Mapping

from utils.names import PACKAGES, ROOT
from utils.plugins import builtin
from utils.plugins.sources import Folder, Source, we_provide

# Mammoth has none of these, so a file that imports one was written for this project.
OUR_MODULES = frozenset(
    {
        *("models.utils.training", "models.utils.rehearsal", "models.utils.look_ahead", "sarl"),
        *("datasets.utils.source", "datasets.utils.tasks", "datasets.utils.mnist"),
        *("backbone.ops", "backbone.adapter", "utils.flag_types", "utils.errors"),
    }
)
EQUAL_TASKS = frozenset({"cpt", "classes_per_task", "N_CLASSES_PER_TASK"})
# What only the classes of this package add to ours, in the form that `uses` gives.
THEIRS = EQUAL_TASKS | {
    *("self.N_CLASSES", "self.N_TASKS", "self.SETTING", "self.get_offsets", "compute_offsets", "n_remaining_classes"),
    *("normalization_transform", "weak_transform", "original_transform", "get_debug_iters", "net.device"),
    *("self.scheduler", "custom_scheduler", "self.opt in __init__", "def end_eval", "def get_data_loaders"),
    *(
        "dataset.i",
        "dataset.evaluate",
        "not_aug_dataloader",
        "train_loader.dataset",
        "get_dataset",
        "end_epoch(dataset",
    ),
    *("args.label_perc", "args.label_perc_by_class", "args.noise_rate", "args.num_workers", "args.code_optimization"),
    *("args.eval_future", "args.distributed", "args.fitting_mode", "args.lr_milestones"),
    *("sample_selection_strategy=", "nf=", "examples =", "labels =", "logits =", "task_labels =", "cuda.synchronize"),
}


def interface_of(root: Source, sources: Mapping[str, Source]) -> str:
    """`sarl`, `mammoth` for today's interface, or `2020`."""
    if any(map(has_own_parser, sources.values())):
        return "2020"
    if is_native(root):
        return "sarl"
    lacking = any(_imports_what_we_lack(source, sources) for source in sources.values())
    return "mammoth" if lacking or THEIRS & uses(sources.values()) else "sarl"


def has_own_parser(source: Source) -> bool:
    """A module-level `get_parser` marks the interface of 2020."""
    return any(isinstance(node, ast.FunctionDef) and node.name == "get_parser" for node in source.tree.body)


def is_native(source: Source, beneath: tuple[str, ...] = ()) -> bool:
    """Whether it imports a module that only this project has, or takes a class from a method that does."""
    if source.modules() & OUR_MODULES or builtin.is_known(source):
        return True
    folders, beneath = (source.folder, Folder(ROOT / "models", "models")), (*beneath, source.module)
    for module, name in source.imports():
        if module.startswith("models.") and name and name[0].isupper() and module not in beneath:
            parent = next(filter(None, (folder.source(module) for folder in folders)), None)
            if parent and is_native(parent, beneath):
                return True
    return False


def _imports_what_we_lack(source: Source, sources: Mapping[str, Source]) -> bool:
    return any(
        module.partition(".")[0] in PACKAGES and not we_provide(module, name)
        for module, name in source.imports()
        if not {module, f"{module}.{name}"} & sources.keys()
    )


def uses(sources: Iterable[Source]) -> set[str]:
    """The names, attributes, keywords and definitions in these files' code. Comments and strings do not count."""
    return set().union(*(_uses(source.tree) for source in sources))


@functools.lru_cache(maxsize=256)
def _uses(tree: ast.Module) -> set[str]:
    return {use for node in ast.walk(tree) for use in _uses_of(node)}


def _uses_of(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Attribute(owner, name, context):
            yield from (name, f"{getattr(owner, 'attr', getattr(owner, 'id', ''))}.{name}")
            if isinstance(context, ast.Store) and not isinstance(owner, ast.Name):
                yield f"{name} ="
        case ast.alias(name):
            yield name
        case ast.keyword(name):
            yield f"{name}="
        case ast.Call(ast.Name("isinstance"), [ast.Attribute(_, name), _]):
            yield f"isinstance({name}"
        case ast.FunctionDef(name, arguments):
            yield f"def {name}"
            yield from (f"{name}({argument.arg}" for argument in arguments.args[1:2])
            inside = [each for each in ast.walk(node) if isinstance(each, ast.Attribute) and each.attr == "opt"]
            if inside and all(isinstance(each.ctx, ast.Load) for each in inside):
                yield f"self.opt in {name}"
