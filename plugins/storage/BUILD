load("@rules_cc//cc:defs.bzl", "cc_library")
load("//plugins:join.bzl", "joined")

# What the PyTorch and NumPy formats share.
cc_library(
    name = "storage",
    srcs = joined(
        name = "storage",
        srcs = glob(["*.cc"]),
    ),
    hdrs = glob(["*.h"]),
    linkstatic = True,
    visibility = ["//plugins/formats:__subpackages__"],
    deps = [
        "//core",
        "@deps//:deflate",
        "@deps//:zip",
        "@deps//:zlib",
    ],
)
