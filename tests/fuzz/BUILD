load(":defs.bzl", "aggrex_fuzzer")

exports_files(["coverage.cc"])

# One program for each reader of checkpoints. seeds.py writes their first corpora.
[
    aggrex_fuzzer(
        name = reader,
        srcs = ["readers.cc"],
        plugins = depset([
            "//plugins/formats/" + reader,
            "//plugins/formats/safetensors",
        ]).to_list(),
        deps = ["@deps//:zip"],
    )
    for reader in [
        "folder",
        "numpy",
        "pytorch",
        "safetensors",
    ]
]
