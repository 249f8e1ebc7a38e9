"""A user's files, with what Mammoth would give them if they were written for it."""

import functools
import inspect
from typing import Any

from utils.compat import evidence
from utils.compat.mammoth_dataset import wrap_dataset
from utils.compat.missing import Missing, lack
from utils.compat.model_flags import adopt_parser
from utils.compat.surface import surface
from utils.plugins.importer import Program
from utils.plugins.sources import Source


@functools.cache
def _added_names() -> dict[str, dict[str, Any]]:
    return surface("2020", "")


class CompatibleProgram(Program):
    """Files that use nothing of Mammoth's get nothing from here."""

    def __init__(self, root: Source) -> None:
        super().__init__(root)
        self.interface = evidence.interface_of(root, self.sources)

    def provides(self, module: str, name: str | None) -> bool:
        added = any(f"{other}.".startswith(f"{module}.{name}." if name else f"{module}.") for other in _added_names())
        return added or name in _added_names().get(module, ()) or super().provides(module, name)

    def is_ours(self, source: Source) -> bool:
        shared = source.module.startswith(("datasets.utils", "backbone.ops", "backbone.kernels"))
        return source.folder.is_ours and (shared or evidence.is_native(source))

    def additions(self) -> dict[str, dict[str, Any]]:
        return surface(self.interface, "".join(source.text for source in self.sources.values()))

    def missing(self, what: str) -> ImportError:
        return super().missing(what) if self.interface == "sarl" else Missing(what)

    def lack(self, error: BaseException) -> str | None:
        return super().lack(error) if self.interface == "sarl" and not isinstance(error, Missing) else lack(error)

    def adopt(self, kind: str, name: str, entry: Any) -> Any:
        if kind == "dataset":
            return wrap_dataset(name, entry, self.files)
        if kind == "model" and self.interface == "2020":
            modules = [self.modules[self.root.module], *self.modules.values()]
            adopt_parser(entry, next(module for module in modules if hasattr(module, "get_parser")).get_parser())
        elif kind == "model" and not inspect.signature(entry.get_parser).parameters:
            adopt_parser(entry, entry.get_parser())
        return super().adopt(kind, name, entry)
