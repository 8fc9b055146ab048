"""safetensors, NumPy and PyTorch files, written by those libraries. tests/peers has more torch."""

import io
import json
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

from tests.harness import DTYPES, load, run, save

TORCH = Path("tests/samples/torch").absolute()
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mean(*args):
    run("aggregate", "-o", "out.safetensors", *args)
    return load("out.safetensors")


def refusal(*args, status=1, out="refused.safetensors"):
    message = run("aggregate", "-o", out, *args, status=status).stderr
    assert not list(Path().glob(f"*{out}*"))
    return message


def assert_same(got, want):
    assert sorted(got) == sorted(want)
    for name, value in want.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype.newbyteorder("="), value.shape)
        assert got[name].tobytes() == value.astype(got[name].dtype).tobytes(), name


def write_safetensors(header, data=b"", name="a.safetensors"):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(name).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return name


def entry(start=0, end=4, shape=(1,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def rezip(source, edits, compression=zipfile.ZIP_STORED):
    """Copies an archive to edited.pt, with functions that edit the members of some last names."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("edited.pt", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, edits.get(name.split("/")[-1], bytes)(old.read(name)))
    return "edited.pt"


def with_pickle(data):
    return rezip(TORCH / "views.pt", {"data.pkl": lambda _: data})


@pytest.mark.parametrize("extension", ["safetensors", "pt", "npz"])
def test_every_dtype_and_shape_survives_each_format(extension):
    dtypes = {k: v for k, v in DTYPES.items() if extension != "npz" or np.dtype(v).isbuiltin == 1}
    model = {name: np.array([[0, 1, 1]]).astype(dtype) for name, dtype in dtypes.items()}
    model |= {"0-d": np.float32(2), "empty": GRID[:0], 'é "\\/\n': np.arange(40_000.0)}
    run("aggregate", "-o", f"first.{extension}", save("a.safetensors", model))
    assert_same(mean(f"first.{extension}"), model)
    if extension == "npz":
        assert_same(dict(np.load("first.npz")), model)
    if extension != "safetensors":
        assert zipfile.ZipFile(f"first.{extension}").testzip() is None


def test_metadata_is_kept_where_most_share_it():
    shared = {"format": "pt", "tricky": '},"x'}
    own = [{"site": str(i), "num_examples": "5"} for i in range(3)]
    mean(*[save(f"{i}.safetensors", [1], shared | own[i]) for i in range(3)])
    assert safetensors.safe_open("out.safetensors", "np").metadata() == shared


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({"w": entry()}, 3, "cut short"),
        ({"w": entry()}, 5, "too long"),
        ({"w": entry(), "v": entry()}, 4, "overlaps"),
        ({"w": entry(4, 8)}, 8, "'w' follows a gap"),
        ({"w": entry(shape=[2])}, 4, "'w' is float32[2], which takes 8 bytes"),
        ({"w": entry(shape=[-1])}, 4, "malformed at 'w'"),
        ({"w": entry(shape=[1] * 33)}, 4, "limit of 32"),
        ({"w": entry(shape=[2**62, 4])}, 4, "limit"),
        ({"w": entry(shape=[[[1]]])}, 4, "malformed"),
        ({"w": {"dtype": "F32"}}, 0, "'w' needs"),
        ({"__metadata__": {"num_examples": 5}, "w": entry()}, 4, "malformed at '__metadata__'"),
        (
            b'{"w":%s,"w":%s}' % (json.dumps(entry()).encode(), json.dumps(entry(4, 8)).encode()),
            8,
            "'w'",
        ),
        (b'{"w":', 0, "not valid JSON"),
        *[
            ({"w": entry(dtype=d)}, 4, f"'w' has dtype '{d}'")
            for d in ["F4", "F6_E2M3", "F6_E3M2", "F8_E8M0"]
        ],
    ],
)
def test_malformed_safetensors(header, size, cause):
    message = refusal(write_safetensors(header, bytes(size)))
    assert "a.safetensors" in message and cause in message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.safetensors", b"", "empty"),
        ("a.safetensors", struct.pack("<Q", 10**8 + 1) + b"{}", "limit of 100000000"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.safetensors", (TORCH / "gan.pt").read_bytes(), "name it .pt"),
        ("a.npz", (TORCH / "gan.pt").read_bytes(), "name it .pt"),
        ("a.pt", (TORCH / "gan.pt").read_bytes()[:-30], "cut short"),
        ("a.bin", struct.pack("<Q", 2) + b"{}", "name it .safetensors"),
        ("a.pt", pickle.dumps({"w": 1}), "plain pickle"),
        ("a.h5", b"x", ".safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_what_its_name_says(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in refusal(name)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_numpy_orders_and_byte_orders(savez):
    rng, model = np.random.default_rng(0), {}
    for i, code in enumerate(["f2", "f4", "f8", "i2", "u4", "i8", "c8", "u1"] * 4):
        value = rng.uniform(0, 99, rng.integers(1, 9, rng.integers(0, 5)))
        value = value + 2j if code == "c8" else value
        model[f"t{i}"] = np.array(value, "<>"[i // 8 % 2] + code, order="CF"[i // 16])
    model["tiles"] = np.asfortranarray(
        np.arange(3 * 701 * 601, dtype=">i4").reshape(701, 3, 601) % 251
    )
    savez("a.npz", **model)
    assert_same(mean("a.npz"), model)


def test_npy_versions_mix_with_an_unnamed_array():
    for version in (1, 2, 3):
        with open(f"{version}.npy", "wb") as file:
            np.lib.format.write_array(file, GRID * version, (version, 0))
    np.savez("4.npz", GRID * 6)
    run("aggregate", "-o", "out.npy", "1.npy", "2.npy", "3.npy", "4.npz")
    assert_same({"x": np.load("out.npy")}, {"x": GRID * 3})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array({"w": 1}), "pickled Python objects"),
        (np.zeros(2, np.complex128), "'<c16'"),
        (np.zeros(2, ml_dtypes.bfloat16), "bfloat16"),
        (np.zeros(2, "f4,f4"), "structured"),
    ],
)
def test_numpy_arrays_that_cannot_be_aggregated(value, cause):
    np.savez("a.npz", w=value)
    message = refusal("a.npz")
    assert "'w'" in message and cause in message


def test_outputs_that_numpy_cannot_hold():
    save("a.safetensors", {"v": GRID, "w": np.zeros(2, ml_dtypes.bfloat16)})
    assert "'w' is bfloat16" in refusal("a.safetensors", out="o.npz", status=2)
    assert "one array" in refusal("a.safetensors", out="o.npy", status=2)


def test_damaged_compressed_data_makes_its_client_bad():
    np.savez_compressed("a.npz", w=np.random.default_rng(0).random(9000))
    damaged = bytearray(Path("a.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("b.npz").write_bytes(damaged)
    assert "damaged" in refusal("a.npz", "b.npz")
    assert_same(mean("--bad-clients", "skip", "a.npz", "b.npz"), dict(np.load("a.npz")))


def test_two_arrays_in_one_npy_file():
    file = io.BytesIO()
    np.save(file, GRID)
    Path("a.npy").write_bytes(file.getvalue() * 2)
    assert "more bytes follow" in refusal("a.npy")


VIEWS = {
    "whole": GRID,
    "permuted": GRID.transpose(2, 0, 1),
    "offset": GRID[1],
    "stepped": GRID[:, 1:, ::2],
    "expanded": np.broadcast_to(GRID[0, 0], (3, 4)),
    "scalar": GRID[1, 2, 3],
    "empty": GRID[:0],
    "parameter": GRID[0, 1],
}


def test_torch_views():
    assert_same(mean(TORCH / "views.pt", TORCH / "protocol5.pt"), VIEWS)
    assert_same(mean(rezip(TORCH / "views.pt", {}, zipfile.ZIP_DEFLATED)), VIEWS)


def test_torch_from_a_gpu_and_from_a_big_endian_machine():
    edits = {
        "data.pkl": lambda data: data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"),
        "byteorder": lambda _: b"big",
        "0": lambda _: GRID.astype(">f4").tobytes(),
    }
    assert_same(mean(rezip(TORCH / "views.pt", edits)), VIEWS)


def test_torch_dtypes():
    got = mean(TORCH / "dtypes.pt")
    assert len(got) == len(DTYPES)
    assert_same(got, {name: np.array([0, 1, 1]).astype(name) for name in got})


def test_the_state_dict_of_a_training_checkpoint_and_its_weight():
    save("b.safetensors", {"weight": [[5, 5]], "bias": [5]}, {"num_examples": "100"})
    Path("checkpoint.pth.tar").write_bytes((TORCH / "training.pt").read_bytes())
    got = mean("checkpoint.pth.tar", "b.safetensors")
    assert {name: value.tolist() for name, value in got.items()} == {
        "weight": [[2, 2]],
        "bias": [2],
    }


def test_several_state_dicts():
    assert "--state-dict from 'generator', 'critic'" in refusal(TORCH / "gan.pt")
    assert "no key 'model'" in refusal(TORCH / "gan.pt", "--state-dict", "model")
    assert mean(TORCH / "gan.pt", "--state-dict", "critic")["bias"] == 5
    assert mean(TORCH / "gan.pt", "--state-dict", ".")["generator.bias"] == 1


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ("module", "torch.save(torch.load(path, weights_only=False).state_dict(), new_path)"),
        ("module_inside", "weights_only=False)['model'].state_dict()"),
        ("legacy", "before 1.6. Convert it with: torch.save(torch.load("),
        ("sparse", "'w': it is not a plain, dense tensor"),
    ],
)
def test_torch_files_that_need_converting(sample, cause):
    assert cause in refusal(TORCH / f"{sample}.pt")


def test_a_pickle_never_runs():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    assert "posix.mkdir" in refusal(with_pickle(pickle.dumps({"w": MakesAFolder()}, 2)))
    assert not Path("ran").exists()


def test_pickles_past_the_limits():
    cycle, shared = {}, []
    cycle["again"] = cycle
    for _ in range(50):
        shared = {"a" * 999: shared, "b" * 999: shared}
    assert "limit of 64 levels" in refusal(with_pickle(pickle.dumps(cycle, 2)))
    assert "names are past the limit" in refusal(with_pickle(pickle.dumps(shared, 2)))

    def view(size, stride):
        storage = b"(\x8c\7storagectorch\nFloatStorage\n\x8c\x010\x8c\3cpuK\x18tQ"
        numbers = b"".join(b"\x8a\x08" + struct.pack("<q", n) + b"\x85" for n in (size, stride))
        return with_pickle(
            b"\x80\4ctorch._utils\n_rebuild_tensor_v2\n(%sK\0%stR." % (storage, numbers)
        )

    assert mean(view(2, 23))["arr_0"].tolist() == [0, 23]
    assert "reaches past" in refusal(view(2, 24))
    assert "limit of 256 GiB" in refusal(view(2**36 + 1, 0))


def test_damaged_files_are_read_or_blamed():
    np.savez_compressed("a.npz", w=np.asfortranarray(GRID))
    whole = [Path(save("a.safetensors", VIEWS)), Path("a.npz"), TORCH / "views.pt"]
    rng = random.Random(1)
    for source in whole:
        names = [f"{i}{source.suffix}" for i in range(300)]
        for name in names:
            content = bytearray(source.read_bytes())
            content[rng.randrange(len(content))] = rng.randrange(256)
            Path(name).write_bytes(content)
        args = ["--base", source, "--bad-clients", "skip", "--spec", "clip(norm=1) | mean"]
        report = json.loads(
            run("aggregate", *args, "--report", "-", "-o", "o.pt", *names, errors="replace").stdout
        )
        assert report["rejected"] and len(report["accepted"] + report["rejected"]) == len(names)


@pytest.mark.parametrize("operation", [b"N", b"K\1", b"c\n\n", b"(N1", b"((((1111"], ids=repr)
def test_a_pickle_past_the_limit_of_objects(operation):
    crowd = operation * (10**7 // (2 if len(operation) > 3 else 1) + 1)
    assert "limit of 10000000 objects" in refusal(with_pickle(b"\x80\2" + crowd + b"}."))


def test_a_header_past_the_limit_of_tensors():
    one = b'"%d":{"dtype":"U8","shape":[0],"data_offsets": [0,0]}'
    header = b"{" + b",".join(one % i for i in range(10**6 + 1)) + b"}"
    assert "limit of 1000000 tensors" in refusal(write_safetensors(header, b""))
