load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "folder",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    join = True,
    visibility = [
        "//plugins:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = ["@deps//:json"],
)
