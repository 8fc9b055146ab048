load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "safetensors",
    srcs = [
        "header.cc",
        "header.h",
        "safetensors.cc",
    ],
    deps = ["@deps//:json"],
)
