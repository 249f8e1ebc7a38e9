"""The YAML files that users write. Scalars stay text, to be converted by their flags, so `1e-3` and `no` are safe."""

import functools
from pathlib import Path
from typing import Any

import yaml

from utils.errors import Refusal

MAX_BYTES = 200_000
MAX_VALUES = 100_000
PLAIN_TAGS = ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")


def read_yaml(path: Path) -> Any:
    """Dicts, lists, strings and None. Anchors and merge keys work, up to `MAX_VALUES` values once expanded."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        root = _composed(text)
        return None if root is None else _Expansion().value(root)
    except RecursionError:
        raise Refusal(f"{path} cannot be read: it contains itself, or is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count(b"\n") + 1
        fault = "has a control character" if error.encoding == "unicode" else "is not UTF-8: save the file as UTF-8"
        raise Refusal(f"{path} cannot be read: line {line} {fault}") from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise Refusal(f"{path} cannot be read: {' '.join(str(error).split())}") from error


@functools.lru_cache(maxsize=16)
def _composed(text: bytes) -> yaml.Node | None:
    return yaml.compose(text, yaml.SafeLoader)


class _Expansion:
    def __init__(self) -> None:
        self.values = 0

    def value(self, node: yaml.Node) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise ValueError(f"it expands to more than {MAX_VALUES:,} values")
        if node.tag.removeprefix("tag:yaml.org,2002:") not in PLAIN_TAGS:
            raise ValueError(f"line {node.start_mark.line + 1} has the tag {node.tag}; only plain values are read")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node)
        return None if node.tag.endswith(":null") else node.value

    def mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value, line = self.value(key_node), self.value(value_node), key_node.start_mark.line + 1
            parents = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(parent, dict) for parent in parents):
                for parent in parents:
                    merged = parent | merged
            elif not isinstance(key, str):
                raise ValueError(f"the key on line {line} is not a name")
            elif key in own:
                raise ValueError(f"{key} is given twice, the second time on line {line}")
            else:
                own[key] = value
        return merged | own
