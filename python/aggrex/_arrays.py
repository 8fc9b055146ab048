"""Between the caller's arrays and the core's tensors. The common cases never leave C++."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from aggrex import _native
from aggrex._options import Model, is_path

Convert = Callable[[Any, str], Any]

_DLPACK_CPU = 1
_NUMPY_LACKS = ("bfloat", "float8")


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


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
    if name.startswith(_NUMPY_LACKS):
        return array.view(f"u{array.itemsize}"), name
    return array.astype(array.dtype.newbyteorder("="), copy=False), name


def as_numpy(array: Any, dtype: str) -> Any:
    if dtype.startswith(_NUMPY_LACKS):
        return array.view(getattr(importlib.import_module("ml_dtypes"), dtype))
    return array


def _as_torch(array: Any, dtype: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array)
    return tensor.view(getattr(torch, dtype)) if dtype.startswith(_NUMPY_LACKS) else tensor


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


def template_of(model: Model) -> object | None:
    """For `Output.fill`: the nesting of a model in memory, with a converter for each array."""
    return None if model is None or is_path(model) else _native.map_leaves(model, _converter)


def as_dict(output: _native.Output, names: list[tuple[str, str]] | None = None) -> dict[str, Any]:
    """NumPy arrays by name. `names` pairs each key with its tensor, where the two differ."""
    arrays = output.arrays(as_numpy)
    return arrays if names is None else {key: arrays[tensor] for key, tensor in names}
