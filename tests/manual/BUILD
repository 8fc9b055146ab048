load("//tests:defs.bzl", "aggrex_py_test")

aggrex_py_test(
    name = "manual_test",
    data = [
        "//:manual",
        "//examples/clients",
    ],
)
