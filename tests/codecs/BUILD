load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "counting",
    srcs = ["counting.cc"],
)

[
    aggrex_py_test(
        name = file.removesuffix(".py"),
        data = [
            "rounds.py",
            ":counting",
        ],
    )
    for file in glob(["*_test.py"])
]
