load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "sum",
    srcs = [
        "accumulators.h",
        "floats.cc",
        "integers.cc",
        "sum.cc",
        "wide_integer.h",
    ],
    config = "sum.proto",
)
