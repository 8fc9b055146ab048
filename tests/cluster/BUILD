load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "awkward",
    srcs = ["awkward.cc"],
)

aggrex_py_test(
    name = "mpi_test",
    data = [
        ":awkward",
        "//tests:samples",
        "//tests/codecs:rounds.py",
    ],
    tags = ["no-asan"],
)

aggrex_py_test(
    name = "partial_test",
    data = [
        "//tests:samples",
        "//tests/codecs:rounds.py",
    ],
)
