"""The installed wheel, beside torch and TensorFlow from PyPI."""

import os
import re
import subprocess
import sys
from pathlib import Path

import aggrex
import pytest
import torch

USE_AGGREX = """
import aggrex, numpy
clients = [numpy.float32([3]), numpy.float32([0])]
assert aggrex.aggregate("clip(norm=1) | mean", clients, deltas=True).value == [0.5]
"""
USE_FRAMEWORKS = """
import torch, tensorflow as tf, ssl, hashlib
assert tf.function(lambda x: x * 2)(tf.constant(2.0)) == 4 and torch.ones(2).sum() == 2
"""
USE_BOTH = """
for kind in (tf.float32, tf.bfloat16):
    value = aggrex.aggregate("mean", [{"w": tf.constant([v], kind)} for v in (1, 3)]).value["w"]
    assert isinstance(value, tf.Tensor) and value.dtype == kind and value == 2
assert aggrex.aggregate("drive | mean", [torch.ones(9000)], deltas=True).value.mean() > 0.9
"""


@pytest.mark.parametrize(
    "order", [USE_AGGREX + USE_FRAMEWORKS, USE_FRAMEWORKS + USE_AGGREX], ids=["before", "after"]
)
def test_imports_in_either_order(order, tmp_path):
    subprocess.run([sys.executable, "-c", order + USE_BOTH], cwd=tmp_path, check=True)


def test_the_readme_example_in_a_clean_environment(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.S)[1]
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "-p", python, os.environ["AGGREX_WHEEL"]], check=True
    )
    subprocess.run([python, "-I", "-c", example], cwd=tmp_path, env={}, check=True)
    subprocess.run([python.with_name("aggrex"), "plugins", "drive"], env={}, check=True)


def network(seed, dtype):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))
    for _ in range(seed):
        model(torch.randn(2, 3, 5, 5))
    return model.to(dtype, memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_state_dicts_with_gradients_and_strides(dtype):
    clients = [network(seed, dtype).state_dict(keep_vars=True) for seed in (1, 5)]
    before = [{name: t.clone() for name, t in client.items()} for client in clients]
    value = aggrex.aggregate("mean", clients, weights=torch.tensor([3, 1])).value
    assert list(value) == list(clients[0]) and value._metadata == clients[0]._metadata
    for name, got in value.items():
        a, b = (client[name] for client in before)
        torch.testing.assert_close(got, ((3 * a.double() + b.double()) / 4).to(a.dtype))
        assert not got.requires_grad
    torch.testing.assert_close([dict(client) for client in clients], before, rtol=0, atol=0)
    network(0, dtype).load_state_dict(value)


def test_lazy_views_and_small_floats():
    z = torch.tensor([1 + 2j])
    client = [z.conj(), z.conj().imag, torch.ones(3).to(torch.float8_e4m3fn), torch.empty(0, 2)]
    client += [torch.tensor(2.0).expand(3, 2), torch.tensor([True]), torch.arange(9.0)[4:]]
    for _ in range(2):  # The first tensor of a process takes the slow path.
        torch.testing.assert_close(aggrex.aggregate("mean", [client]).value, client, rtol=0, atol=0)


def test_tensors_are_read_in_place():
    tensors = {"plain": torch.zeros(9), "grad": torch.nn.Parameter(torch.zeros(9).bfloat16())}
    round_ = aggrex.Process("mean", like=tensors).start(None)
    round_.add(tensors, defer=True)
    for tensor in tensors.values():
        tensor.data.fill_(3)
    assert all(t.tolist() == [3] * 9 for t in round_.finish().value.values())


@pytest.mark.parametrize(
    "odd",
    [torch.ones(2).to_sparse(), torch.ones(2, device="meta"), torch.ones(2, dtype=torch.cdouble)],
    ids=["sparse", "meta", "complex128"],
)
def test_a_tensor_that_cannot_be_read_is_named(odd):
    with pytest.raises(aggrex.InputError, match="'1'.*tensor 'w'"):
        aggrex.aggregate("mean", [{"w": w} for w in (torch.ones(2), odd, torch.ones(2))])
