load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "top_k",
    srcs = [
        "cuts.cc",
        "cuts.h",
        "top_k.cc",
    ],
    config = "top_k.proto",
    deps = [
        "//kernels/codecs:arithmetic",
        "//kernels/codecs:random",
        "//kernels/codecs:selection",
    ],
)

aggrex_py_test(name = "top_k_test")
