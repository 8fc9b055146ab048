"""The script that people write today: file_script.py numpy|torch OUTPUT INPUT..."""

import importlib
import sys

library, output, *paths = sys.argv[1:]
files = importlib.import_module(f"safetensors.{library}")
total = files.load_file(paths[0])
for path in paths[1:]:
    for name, tensor in files.load_file(path).items():
        total[name] += tensor
for tensor in total.values():
    tensor /= len(paths)
files.save_file(total, output)
