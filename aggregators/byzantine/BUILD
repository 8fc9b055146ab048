load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "byzantine",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    config = "config.proto",
    deps = ["//kernels/robust:cohort"],
)

aggrex_py_test(
    name = "byzantine_test",
    data = ["oracles.py"],
)
