"""A client of split rounds that follows docs/messages.md and shares no code with aggrex.

It takes models whose tensors are all float32 parameters, and pipelines of one codec.
"""

import ctypes
import math
import os
import struct

import numpy as np

BLOCK = 16384
UINT8 = 1
# Max, "Quantizing for minimum distortion" (1960), to more digits.
CENTROIDS = {
    1: [0.7978846],
    2: [0.45278, 1.5104176],
    3: [0.2450942, 0.7560053, 1.3439093, 2.1519457],
}

_xxh3 = ctypes.CDLL(f"{os.environ['AGGREX_ENV']}/lib/libxxhash.so").XXH3_64bits_withSeed
_xxh3.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
_xxh3.restype = ctypes.c_uint64


def xxh3(data, seed=0):
    return _xxh3(data, len(data), seed)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def container(tag, header, chunks):
    tail = header + b"".join(struct.pack("<II", len(c), crc32c(c)) for c in chunks)
    tail += struct.pack("<II", len(header), len(chunks))
    return b"AGRX" + tag + b"\1\0\0\0" + b"".join(chunks) + tail + struct.pack("<I", crc32c(tail))


def protobuf_fields(data):
    """By number; the last of a repeated field."""
    stream, fields = iter(data), {}

    def varint(byte):
        return byte if byte < 128 else byte - 128 + (varint(next(stream)) << 7)

    for byte in stream:
        number, kind = divmod(varint(byte), 8)
        value = 8 if kind == 1 else varint(next(stream))
        if kind:
            value = bytes(next(stream) for _ in range(value))
        fields[number] = int.from_bytes(value, "little") if kind == 1 else value
    return fields


def word(key, i):
    z = (key + (i + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def rotate(key, x):
    n = x.size
    words = np.array([word(key, i) for i in range(n // 32 + 1)], "<u8")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    for flips in bits[:n], bits[n : 2 * n]:
        x = np.where(flips, -x, x)
        for stage in range(n.bit_length() - 1):
            pairs = x.reshape(-1, 2, 2**stage)
            x = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], 1).ravel()
    return x / n


def plane(bits):
    return np.packbits(np.asarray(bits, bool), bitorder="little").tobytes()


def eden(x, key_at, bits):
    out, done = b"", 0
    while left := x.size - done:
        n = min(4096, 2 ** int(math.log2(-(-left // 256) * 256)))
        wide = 16 * int(bits % 1 * n / 16 + 0.5)
        if 4 * left <= 4 + (int(bits) * n + wide) // 8:
            return out + x[done:].astype("<f4").tobytes()
        y, key = np.pad(x[done : done + n], (0, max(n - left, 0))), key_at(done)
        if n < 4096:
            y = rotate(key ^ (2**64 - 1), y)
        y = rotate(key, y)
        q, planes = np.zeros(n), [[] for _ in range(8)]
        for part, width in (slice(0, wide), int(bits) + 1), (slice(wide, n), int(bits)):
            if width and y[part].size:
                centroids = np.array(CENTROIDS[width])
                index = abs(abs(y[part, None]) / np.sqrt(y @ y / n) - centroids).argmin(1)
                q[part] = np.sign(y[part]) * centroids[index]
                planes[0] += list(y[part] < 0)
                for k in range(1, width):
                    planes[k] += list(index >> (width - 1 - k) & 1)
        out += struct.pack("<f", y @ y / (q @ y) * (-1 if n < 4096 else 1))
        out += b"".join(map(plane, planes))
        done += min(n, left)
    return out


def packed(codes, bits):
    runs = [(codes >> 8 * k).astype(np.uint8).tobytes() for k in range(bits // 8)]
    return b"".join(runs + [plane(codes >> k & 1) for k in range(bits // 8 * 8, bits)])


def groups(x):
    return (x[start : start + 4096] for start in range(0, x.size, 4096))


def quantize(x, key_at, bits):
    out = b""
    for group in groups(x):
        step = np.ptp(group) / (2**bits - 1)
        out += struct.pack("<ff", group.min(), step)
        out += packed(np.round((group - group.min()) / step).astype(int), bits)
    return out


def discretize(x, key_at, step):
    out = b""
    for codes in groups(np.round(x / step).astype(int)):
        bits = int(np.ptp(codes)).bit_length()
        out += struct.pack("<iB", codes.min(), bits) + packed(codes - codes.min(), bits)
    return out


def entropy(x, key_at, step):
    def gamma(value):
        k = int(value).bit_length() - 1
        return [0] * k + [1] + [value >> i & 1 for i in range(k)]

    codes, bits, last = np.round(x / step).astype(int), [], -1
    for at in np.flatnonzero(codes):
        bits += [*gamma(at - last), codes[at] < 0, *gamma(abs(codes[at]))]
        last = at
    return plane(bits + (gamma(x.size - last) if last < x.size - 1 else []))


def top_k(x, key_at, least):
    keep = abs(x) >= least
    positions = min(np.flatnonzero(keep).astype("<u2").tobytes(), plane(keep), key=len)
    head = struct.pack("<IH", 2 + len(positions), keep.sum())
    return head + positions + x[keep].astype("<f4").tobytes()


class Client:
    def __init__(self, round_file, name):
        header_size, chunks = struct.unpack("<II", round_file[-12:-4])
        fields = protobuf_fields(round_file[: -12 - 8 * chunks][-header_size:])
        self.id, self.number, self.seed, self.spec, self.type = (fields[i] for i in range(1, 6))
        self.base = fields.get(8, 0)
        self.name = name.encode()

    def fingerprint(self, model):
        data = b"".join(model[name].tobytes() for name in sorted(model))
        slices = [data[at : at + 2**18] for at in range(0, len(data), 2**18)]
        return xxh3(np.array([xxh3(s) for s in [*slices, self.type]], "<u8").tobytes())

    def blocks(self, update, codec, setting):
        key = xxh3(struct.pack("<q", self.number), self.seed)
        key = xxh3(self.name, xxh3(codec.__name__.encode(), key))
        x = np.concatenate([update[name].ravel() for name in sorted(update)]).astype(np.float64)
        return [
            codec(x[at : at + BLOCK], lambda offset, at=at: word(key, at + offset), setting)
            for at in range(0, x.size, BLOCK)
        ]

    def message(self, blocks, weight=math.nan, sides=(math.nan,) * 3, dtype=UINT8, scale=1):
        ticket = self.id, self.number, xxh3(self.spec), self.base
        header = struct.pack(f"<QqQQdI{len(sides)}d", *ticket, weight, len(sides), *sides)
        trailer = struct.pack("<Bd", dtype, scale)
        return container(b"MESG", header + self.name, [block + trailer for block in blocks])
