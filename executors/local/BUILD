load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "local",
    srcs = [
        "local.cc",
        "thread_pool.cc",
        "thread_pool.h",
    ],
    config = "local.proto",
)
