"""The private names under which the wheel holds other projects' libraries.

A process may hold another Protocol Buffers or Abseil, through torch or TensorFlow, and the dynamic
linker would mix the two. So the wheel's copies have file and symbol names of their own. Each new
name is as long as the old one, which lets a custom plugin be adapted by overwriting a few strings.

The wheel's builder runs this file by itself, so it imports nothing of the package.
"""

import os
import struct

_SYMBOL_PARTS = (
    (b"6google8protobuf", b"6aggrex8protobuf"),
    (b"google_2fprotobuf", b"aggrex_2fprotobuf"),
    (b"N2pb", b"N2xb"),
    (b"NK2pb", b"NK2xb"),
    (b"4absl", b"4agsl"),
    (b"Absl", b"Agsl"),
    (b"utf8_range_", b"agx8_range_"),  # The underscore spares the name of its library.
)
_SHT_DYNAMIC = 6
_BUILT_IN = os.path.join(os.path.dirname(os.path.realpath(__file__)), "lib", "aggrex")


def private_symbols(names: bytes) -> bytes:
    for public, private in _SYMBOL_PARTS:
        names = names.replace(public, private)
    return names


def private_library(name: str) -> str:
    return "agx" + name.removeprefix("lib")


def _adapt(plugin: bytes, libraries: list[str]) -> bytes:
    """Renames what an ELF64 file imports. No hash table covers imports, so none is rebuilt."""
    table, entry_size, count = struct.unpack_from("<Q10xHH", plugin, 0x28)
    sections = [
        struct.unpack_from("<4xI16xQQI", plugin, table + i * entry_size) for i in range(count)
    ]
    (strings,) = (link for kind, _, _, link in sections if kind == _SHT_DYNAMIC)
    _, start, size, _ = sections[strings]
    names = private_symbols(plugin[start : start + size])
    for private in libraries:
        names = names.replace(os.fsencode(f"\0lib{private[3:]}\0"), os.fsencode(f"\0{private}\0"))
    return plugin[:start] + names + plugin[start + size :]


def private_folder(folder: str | bytes) -> str:
    """A folder, in the user's cache, with a copy of each plugin in `folder` that loads here."""
    folder = os.fsdecode(folder)
    if not os.path.isdir(folder) or os.path.samefile(folder, _BUILT_IN):
        return folder
    import hashlib
    import tempfile
    from pathlib import Path

    libraries = os.listdir(os.path.join(_BUILT_IN, "deps"))
    copies = {}
    for path in sorted(Path(folder).glob("*.so")):
        try:
            content = path.read_bytes()
            if b"\0aggrex_plugin_v" in content:
                copies[path.name] = _adapt(content, libraries)
        except (OSError, ValueError, IndexError, struct.error):
            continue  # As for the core's loader, what is not a readable library is no plugin.

    digest = hashlib.sha256()
    for name, content in copies.items():
        digest.update(os.fsencode(name) + hashlib.sha256(content).digest())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "aggrex", "plugins")
    target = cache / digest.hexdigest()[:32]
    for name, content in copies.items():
        if not (target / name).exists():
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=target, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, target / name)
    return str(target)
