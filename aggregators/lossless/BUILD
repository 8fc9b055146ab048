load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")

aggrex_plugin(
    name = "lossless",
    srcs = ["lossless.cc"],
    config = "lossless.proto",
    join = True,
    deps = [
        "//kernels/codecs:arithmetic",
        "//kernels/codecs:random",
        "//kernels/codecs:rotation",
    ],
)

aggrex_contract_test(
    name = "contract_test",
    specs = ["rotate | mean"],
)
