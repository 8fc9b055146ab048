load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "presets",
    srcs = ["presets.cc"],
    config = "presets.proto",
    join = True,
)
