load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "safetensors",
    srcs = [
        "header.cc",
        "header.h",
        "safetensors.cc",
    ],
    join = True,
    visibility = [
        "//plugins:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = ["@deps//:json"],
)
