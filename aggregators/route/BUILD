load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "route",
    srcs = ["route.cc"],
    config = "route.proto",
)
