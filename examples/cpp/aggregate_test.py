import subprocess

from tests.harness import run


def test_the_example_gives_the_bits_of_the_command_line(tmp_path):
    base, *clients = (f"examples/clients/{name}.safetensors" for name in ("global", "a", "b", "c"))
    ours, theirs = tmp_path / "cpp.safetensors", tmp_path / "shell.safetensors"
    subprocess.run(["examples/cpp/aggregate", ours, base, *clients], check=True)
    spec = "zero(norm=100) | clip(norm=5) | drive | mean"
    options = ["--spec", spec, "--base", base, "--weights", "600,400,50", "--seed", 1]
    assert "clipped_count 1" in run("aggregate", *options, "-o", theirs, *clients).stderr
    assert ours.read_bytes() == theirs.read_bytes()
