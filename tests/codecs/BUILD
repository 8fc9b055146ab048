load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")
load("//tests/fuzz:defs.bzl", "aggrex_fuzzer")

exports_files(["rounds.py"])

aggrex_plugin(
    name = "counting",
    srcs = ["counting.cc"],
)

[
    aggrex_py_test(
        name = file.removesuffix(".py"),
        data = [
            "client.py",
            "rounds.py",
            ":counting",
        ],
    )
    for file in glob(["*_test.py"])
]

aggrex_fuzzer(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    plugins = ["//aggregators/" + family for family in [
        "bounds",
        "drive",
        "lossless",
        "quantize",
        "route",
        "sum",
        "top_k",
    ]] + ["//executors/local"],
)
