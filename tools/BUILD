load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "aggrex",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],  # No tensor passes through this code, and the flag parser is slow to compile.
    data = ["//:builtin_plugins"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@deps//:cli11",
    ],
)

alias(
    name = "install",
    actual = "//tools/package:install",
)
