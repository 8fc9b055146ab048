load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "local",
    srcs = ["local.cc"],
    config = "local.proto",
    deps = ["//plugins/threads"],
)
