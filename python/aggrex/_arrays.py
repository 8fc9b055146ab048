"""Between the caller's arrays and the core's tensors. The common cases never leave C++."""

import copy
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from aggrex import _native
from aggrex._options import Model, is_path

Convert = Callable[[Any, str], Any]

_DLPACK_CPU = 1


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _numpy_lacks(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8"))


def plain(leaf: Any) -> tuple[Any, str]:
    """A NumPy or DLPack array in CPU memory with the numbers of `leaf`, and their type's name."""
    import numpy as np

    if is_torch(leaf):
        tensor = leaf.detach().resolve_conj().resolve_neg().cpu()
        return tensor.__dlpack__(), str(leaf.dtype)
    if isinstance(leaf, np.ndarray):
        if type(leaf).__module__.startswith("numpy.ma"):
            raise TypeError("it is a masked array; fill it first")
    elif hasattr(leaf, "__dlpack_device__") and leaf.__dlpack_device__()[0] == _DLPACK_CPU:
        return leaf, str(getattr(leaf, "dtype", type(leaf).__name__))
    elif not isinstance(leaf, int | float) and not hasattr(leaf, "__array__"):
        raise TypeError(f"it is a {type(leaf).__name__}, not an array")
    array = np.asarray(leaf)
    name = array.dtype.name
    if _numpy_lacks(name):
        return array.view(f"u{array.itemsize}"), name
    return array.astype(array.dtype.newbyteorder("="), copy=False), name


def as_numpy(array: Any, dtype: str) -> Any:
    if _numpy_lacks(dtype):
        return array.view(getattr(importlib.import_module("ml_dtypes"), dtype))
    return array


def _as_torch(array: Any, dtype: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array)
    return tensor.view(getattr(torch, dtype)) if _numpy_lacks(dtype) else tensor


def _converter(leaf: Any) -> Convert:
    """Makes arrays of the kind of `leaf`."""
    if type(leaf) is sys.modules["numpy"].ndarray:
        return as_numpy
    if is_torch(leaf):
        if leaf.is_cpu:
            return _as_torch
        device = leaf.device
        return lambda array, dtype: _as_torch(array, dtype).to(device)
    wrap: Callable[[Any], Any]
    if isinstance(leaf, sys.modules["numpy"].generic):
        wrap = lambda array: array[()]  # noqa: E731
    elif isinstance(leaf, int | float):
        wrap = sys.modules["numpy"].ndarray.item
    elif type(leaf).__module__.startswith("tensorflow."):
        wrap = sys.modules["tensorflow"].convert_to_tensor
    elif hasattr(leaf, "__array_namespace__"):
        wrap = leaf.__array_namespace__().asarray
    else:
        return as_numpy
    return lambda array, dtype: wrap(as_numpy(array, dtype))


@functools.cache
def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def _map(node: Any, function: Callable[[Any], Any]) -> Any:
    """The same nesting with each leaf replaced, in the order in which _native.names walks."""
    kind: type = type(node)
    if isinstance(node, list | tuple):
        children = [_map(child, function) for child in node]
        if isinstance(node, list):
            return children
        return getattr(kind, "_make", tuple)(children)
    if not _is_mapping(kind):
        return function(node)
    mapped = {key: _map(child, function) for key, child in node.items()}
    if kind is dict or not isinstance(node, dict):
        return mapped
    # A copy keeps the subclass and its attributes, such as the version marks of a state_dict.
    same = copy.copy(node)
    for key, child in mapped.items():
        same[key] = child
    return same


class Template:
    """The nesting and the kinds of array of a model, without its numbers."""

    __slots__ = ("_converters", "_names")

    def __init__(self, model: Any) -> None:
        self._names = _native.names(model)
        self._converters = _map(model, _converter)

    def fill(self, output: _native.Output) -> Any:
        arrays = map(output.arrays().__getitem__, self._names)
        return _map(self._converters, lambda convert: convert(*next(arrays)))


def template_of(model: Model) -> Template | None:
    return None if model is None or is_path(model) else Template(model)


def as_dict(output: _native.Output, names: list[tuple[str, str]] | None = None) -> dict[str, Any]:
    """NumPy arrays by name. `names` pairs each key with its tensor, where the two differ."""
    arrays = {name: as_numpy(*array) for name, array in output.arrays().items()}
    return arrays if names is None else {key: arrays[tensor] for key, tensor in names}
