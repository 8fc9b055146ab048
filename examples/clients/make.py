"""Writes the small example models in this folder. Needs numpy and safetensors."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

folder = Path(__file__).parent
rng = np.random.default_rng(0)
base = {
    "fc.weight": rng.normal(0, 0.1, (10, 400)).astype(np.float32),
    "fc.bias": np.zeros(10, np.float32),
    "bn.running_var": np.ones(10, np.float32),
}
save_file(base | {"bn.num_batches_tracked": np.array(100)}, folder / "global.safetensors")

# The third client moved much further than the others.
for name, spread, batches in [("a", 0.01, 60), ("b", 0.01, 40), ("c", 0.2, 5)]:
    trained = {k: v + rng.normal(0, spread, v.shape).astype(np.float32) for k, v in base.items()}
    trained["bn.num_batches_tracked"] = np.array(100 + batches)
    save_file(trained, folder / f"{name}.safetensors")
