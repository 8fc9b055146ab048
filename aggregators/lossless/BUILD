load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "lossless",
    srcs = ["lossless.cc"],
    config = "lossless.proto",
    deps = [
        "//kernels/codecs:arithmetic",
        "//kernels/codecs:random",
        "//kernels/codecs:rotation",
    ],
)
