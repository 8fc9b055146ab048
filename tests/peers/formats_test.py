"""Real models, saved by torch, NumPy, transformers and peft, which then open the output."""

import json
import shutil

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download

from tests.harness import run

GPT2 = "openai-community/gpt2"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield
    shutil.rmtree(tmp_path)


def assert_equal(got, want):
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        assert got[name].dtype == tensor.dtype and torch.equal(got[name], tensor), name


def perturbed(tensor):
    if not tensor.is_floating_point():
        return tensor + 2
    return tensor + 1e-3 * torch.randn_like(tensor)


def resnet18():
    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def test_resnet18_matches_float64_and_survives_a_whole_pipeline():
    base = safetensors.torch.load_file(resnet18())
    clients = {f"{c}.safetensors": {n: perturbed(t) for n, t in base.items()} for c in "abc"}
    for path, client in clients.items():
        safetensors.torch.save_file(client, path)
    options = ["--base", resnet18(), "--weights", "600,400,50", "-o", "new.safetensors", *clients]

    def flat(model):
        return torch.cat([model[n].flatten().double() for n in base if base[n].is_floating_point()])

    def result(spec):
        run("aggregate", "--spec", spec, *options)
        model = safetensors.torch.load_file("new.safetensors")
        assert model["bn1.num_batches_tracked"] == base["bn1.num_batches_tracked"] + 2
        return flat(model)

    exact = sum(w * flat(c) for w, c in zip([600, 400, 50], clients.values(), strict=True)) / 1050
    assert (result("mean") != exact.float()).sum() <= 3e-6 * len(exact)
    error = result("zero(norm=100) | clip(norm=5) | drive | mean") - exact
    relative = error.square().sum() / (exact - flat(base)).square().sum()
    assert relative == pytest.approx(0.571, rel=0.02)


def test_resnet18_in_any_mix_of_formats():
    base = safetensors.torch.load_file(resnet18())
    clients = [{name: perturbed(tensor) for name, tensor in base.items()} for _ in range(4)]
    clean = [f"{i}.safetensors" for i in range(4)]
    for client, path in zip(clients, clean, strict=True):
        safetensors.torch.save_file(client, path)
    run("aggregate", "-o", "clean.safetensors", *clean)
    want = safetensors.torch.load_file("clean.safetensors")
    oracle = torch.stack([client["fc.weight"].double() for client in clients]).mean(0)
    assert torch.equal(want["fc.weight"], oracle.float())

    def channels_last(tensor):
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    torch.save({f"module.{name}": channels_last(t) for name, t in clients[0].items()}, "0.pt")
    torch.save({"epoch": 1, "state_dict": clients[1]}, "1.pth")
    np.savez("2.npz", **{name: np.array(t.numpy(), order="F") for name, t in clients[2].items()})
    np.savez_compressed("3.npz", **{name: t.numpy() for name, t in clients[3].items()})
    for output in ("out.pt", "out.npz"):
        run("aggregate", "-o", output, "0.pt", "1.pth", "2.npz", "3.npz")
    assert_equal(torch.load("out.pt", weights_only=True), want)
    assert_equal(torch.load("out.pt", weights_only=True, mmap=True), want)
    assert_equal({name: torch.from_numpy(a) for name, a in np.load("out.npz").items()}, want)


def test_torch_opens_every_dtype_in_the_order_it_was_saved():
    names = "uint64 bool float8_e5m2 bfloat16 int8 complex64 uint16 float8_e4m3fn float16 int32"
    model = {name: torch.ones(2, 3).to(getattr(torch, name)) for name in names.split()}
    model |= {"scalar": torch.tensor(2.0), "empty": torch.zeros(3, 0)}
    torch.save(model, "a.pt")
    run("aggregate", "-o", "out.pt", "a.pt")
    got = torch.load("out.pt", weights_only=True)
    assert list(got) == list(model)
    for name, tensor in model.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape)
        assert got[name].tolist() == tensor.tolist()


def test_random_views_of_one_storage():
    rng, storage, model = np.random.default_rng(0), torch.randn(3_000_000), {}
    for i in range(200):
        rank = rng.integers(0, 6)
        size, stride = (
            rng.integers(1, 8, rank),
            rng.integers(0, 4, rank) * 10 ** rng.integers(0, 5, rank),
        )
        model[f"t{i}"] = storage.as_strided(size.tolist(), stride.tolist(), int(rng.integers(99)))
    model["transposed"] = storage.view(1500, 2000).T
    model["column"] = storage.view(1500, 2000)[:, 7]
    model["tagged"] = torch.nn.Parameter(storage[:5])
    model["tagged"].note = "an attribute"
    torch.save(model, "a.pt")
    run("aggregate", "-o", "out.pt", "a.pt")
    assert_equal(torch.load("out.pt", weights_only=True), model)


def test_gpt2_whole_sharded_and_tied():
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    model.save_pretrained("base", max_shard_size="200MB")
    transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained("base")
    total = {name: 0.0 for name, _ in model.named_parameters()}
    saves = [
        lambda: model.save_pretrained("whole"),
        lambda: model.save_pretrained("sharded", max_shard_size="170MB"),
        lambda: torch.save(model.state_dict(), "tied.pt"),
    ]
    for save, weight in zip(saves, [1, 1, 2], strict=True):
        for name, parameter in model.named_parameters():
            parameter.data.add_(1e-3 * torch.randn(parameter.shape[-1]))
            total[name] += parameter.data.double() * weight / 4
        save()
    want = {name: tensor.float() for name, tensor in total.items()}
    del total

    clients = ["--weights", "1,1,2", "whole", "sharded", "tied.pt"]
    run("aggregate", "--base", "base", "-o", "merged", *clients)
    merged, info = type(model).from_pretrained("merged", output_loading_info=True)
    assert not any(info.values())
    assert_equal(dict(merged.named_parameters()), want)
    with (
        open("base/model.safetensors.index.json") as old,
        open("merged/model.safetensors.index.json") as new,
    ):
        assert json.load(old)["weight_map"] == json.load(new)["weight_map"]
    tokenizer = transformers.AutoTokenizer.from_pretrained("merged")
    prompt = tokenizer("One, two, three, four,", return_tensors="pt")
    assert "five, six" in tokenizer.decode(merged.generate(**prompt, max_new_tokens=4)[0])

    run("aggregate", "--base", "tied.pt", "-o", "merged.pt", *clients)
    state = torch.load("merged.pt", weights_only=True)
    assert state["lm_head.weight"].data_ptr() == state["transformer.wte.weight"].data_ptr()
    model.load_state_dict(state)
    assert_equal(dict(model.named_parameters()), want)


def test_lora_adapters():
    def gpt2():
        return transformers.AutoModelForCausalLM.from_pretrained(GPT2)

    config = peft.LoraConfig(
        target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    model, states = peft.get_peft_model(gpt2(), config), []
    for name in "ab":
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data += 0.01 * torch.randn_like(parameter)
        states.append({k: v.double() for k, v in peft.get_peft_model_state_dict(model).items()})
        model.save_pretrained(name, safe_serialization=name == "a")
    done = run("aggregate", "--report", "-", "-o", "merged", "a", "b")
    mean = {name: (states[0][name] + states[1][name]) / 2 for name in states[0]}
    got = peft.get_peft_model_state_dict(peft.PeftModel.from_pretrained(gpt2(), "merged"))
    assert_equal(got, {name: tensor.float() for name, tensor in mean.items()})

    def updates(state):
        return torch.cat(
            [state[k.replace("_A", "_B")] @ v for k, v in state.items() if "lora_A" in k]
        )

    update = (updates(states[0]) + updates(states[1])) / 2
    gap = (update - updates(mean)).norm() / update.norm()
    measured = json.loads(done.stdout)["measurements"]["lora"]["relative_gap"]
    assert measured == pytest.approx(gap.item(), rel=0.1)
