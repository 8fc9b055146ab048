load("//tests:defs.bzl", "aggrex_py_test")

aggrex_py_test(
    name = "compare_test",
    data = ["//tests/codecs:rounds.py"],
)
