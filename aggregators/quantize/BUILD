load("//plugins:defs.bzl", "aggrex_plugin")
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
    deps = [
        "//kernels/codecs:gamma",
        "//kernels/codecs:grid",
        "//kernels/codecs:random",
    ],
)

aggrex_py_test(name = "quantize_test")
