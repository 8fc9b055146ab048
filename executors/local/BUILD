load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "local",
    srcs = ["local.cc"],
    config = "local.proto",
    join = True,
    deps = ["//plugins/threads"],
)
