load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "bounds",
    srcs = ["bounds.cc"],
    config = "bounds.proto",
    join = True,
)

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "clip(norm=2) | mean",
        "zero(norm=3, order=2) | clip(adaptive={}) | sum",
        "robust",
    ],
)

aggrex_py_test(name = "bounds_test")
