load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "numpy",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    join = True,
    visibility = [
        "//plugins:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = ["//plugins/storage"],
)
