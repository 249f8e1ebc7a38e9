"""Pickles of plain data and numeric arrays, read without running anything that they name."""

import io
import pickle
import re
from typing import Any

import numpy as np

from utils.errors import Refusal


def as_text(value: str | bytes) -> str:
    """Python 2 pickled its strings as bytes."""
    return value if isinstance(value, str) else value.decode()


class _Dtype:
    """Stands in for `numpy.dtype`, whose own pickled state can turn bytes into object pointers."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        if not re.fullmatch(r"[iuf][1248]", as_text(code)):
            raise ValueError(f"it holds an array of type {code!r}, not of numbers")
        self.dtype = np.dtype(as_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if as_text(state[1]) == ">" else "<")


class _Array:
    """Stands in for `numpy.ndarray`: a view of bytes that are in the file, so no shape can ask for more memory."""

    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self.array = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, content: _from_buffer(content, dtype, (), "C").item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


def load_dict(content: bytes, name: object) -> dict[str, Any]:
    """The dictionary in the pickle `name`, written by Python 2 or 3."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if stand_in := _STAND_INS.get((module.replace("._core", ".core"), attribute)):
                return stand_in
            code = f"{module}.{attribute}"
            raise Refusal(f"{name} is a pickle that carries code ({code!r}), which was not run; use the official file")

    loaded = Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {as_text(key): value.array if isinstance(value, _Array) else value for key, value in loaded.items()}
