load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "bounds",
    srcs = ["bounds.cc"],
    config = "bounds.proto",
)
