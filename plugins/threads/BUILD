load("@rules_cc//cc:defs.bzl", "cc_library")
load("//plugins:join.bzl", "joined")

# What executors share: the threads of one process.
cc_library(
    name = "threads",
    srcs = joined(
        name = "threads",
        srcs = glob(["*.cc"]),
    ),
    hdrs = glob(["*.h"]),
    linkstatic = True,
    visibility = ["//executors:__subpackages__"],
    deps = ["//core"],
)
