load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "quantize",
    srcs = [
        "codecs.h",
        "quantize.cc",
        "steps.cc",
        "uniform.cc",
    ],
    config = "quantize.proto",
    join = True,
    deps = [
        "//kernels/codecs:gamma",
        "//kernels/codecs:grid",
        "//kernels/codecs:random",
    ],
)

aggrex_py_test(name = "quantize_test")

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "quantize(bits=3) | mean",
        "quantize(bits=8, range=adaptive) | mean",
    ],
)
