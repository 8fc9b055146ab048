load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "top_k",
    srcs = [
        "cuts.cc",
        "cuts.h",
        "top_k.cc",
    ],
    config = "top_k.proto",
    join = True,
    deps = [
        "//kernels/codecs:arithmetic",
        "//kernels/codecs:random",
        "//kernels/codecs:selection",
    ],
)

aggrex_py_test(name = "top_k_test")

aggrex_contract_test(
    name = "contract_test",
    specs = ["top_k(fraction=0.1) | mean"],
)
