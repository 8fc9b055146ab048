load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//plugins:join.bzl", "joined")

# No tensor passes through this code, and the flag parser is slow to compile.
COPTS = ["-O1"]

# The main function of a program whose other files add commands.
cc_library(
    name = "main",
    srcs = ["main.cc"],
    hdrs = glob(["*.h"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//server:__pkg__"],
    deps = [
        "//core",
        "@deps//:cli11",
    ],
)

cc_binary(
    name = "aggrex",
    srcs = joined(
        name = "commands",
        srcs = glob(
            ["*.cc"],
            exclude = ["main.cc"],
        ),
    ),
    copts = COPTS,
    data = [
        "//:builtin_plugins",
        "//:libexec/aggrex-net",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":main",
        "//core",
    ],
)

alias(
    name = "install",
    actual = "//tools/package:install",
)
