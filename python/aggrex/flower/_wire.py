"""How models and aggrex's messages travel in Flower's records."""

import functools
import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.lib import format as npy
from numpy.typing import NDArray

from aggrex._errors import InputError

ROUND_KEY = "aggrex.round"
"""In a training config: the round's announcement."""
WEIGHT_KEY = "aggrex.weighted-by"
"""Beside it, if the pipeline takes weights: the metric of the reply that holds the client's."""
MESSAGE_TYPE = "aggrex.message"
"""The serialisation type of a reply's one array, where that is an encoded message."""
NUMPY_TYPE = "numpy.ndarray"

Arrays = dict[str, NDArray[Any]]


@functools.lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header)
    npy.read_magic(stream)
    return npy.read_array_header_1_0(stream)


def _view(data: bytes) -> NDArray[Any]:
    """The array in the bytes of a .npy file, which np.load would copy."""
    # NumPy writes later versions only for structured types.
    if not data.startswith(npy.magic(1, 0)):
        raise ValueError("it is not in NumPy's format")
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _parse_header(data[:start])
    if dtype.hasobject or len(data) - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its bytes are not those of {dtype}{list(shape)}")
    return np.ndarray(shape, dtype, data, start, None, "F" if fortran else "C")


def views(tensors: Iterable[tuple[str, bytes]]) -> Arrays:
    arrays = {}
    for name, data in tensors:
        try:
            arrays[name] = _view(data)
        except Exception as error:  # NumPy's header parser raises many kinds.
            raise InputError(f"tensor {name!r}: {error}") from None
    return arrays


def record_views(record: ArrayRecord) -> Arrays:
    return views((name, array.data) for name, array in record.items())


def to_npy(array: NDArray[Any]) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    return b"".join((header.getvalue(), array.reshape(-1).view(np.uint8).data))


def to_record(arrays: Arrays, names: Iterable[str]) -> ArrayRecord:
    record = ArrayRecord()
    for name in names:
        array = arrays[name]
        record[name] = Array(str(array.dtype), array.shape, NUMPY_TYPE, to_npy(array))
    return record


def message_record(message: bytes) -> ArrayRecord:
    return ArrayRecord({"message": Array("uint8", (len(message),), MESSAGE_TYPE, message)})


def update_in(record: ArrayRecord) -> Arrays | bytes:
    """A client's encoded message, or else its arrays."""
    arrays = list(record.values())
    if len(arrays) == 1 and arrays[0].stype == MESSAGE_TYPE:
        return arrays[0].data
    return record_views(record)
