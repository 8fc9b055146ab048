load("@rules_cc//cc:defs.bzl", "cc_library")

exports_files(["exports.lds"])

filegroup(
    name = "builtin_formats",
    srcs = ["//plugins/" + family for family in subpackages(include = ["formats/*"])],
    visibility = ["//:__pkg__"],
)

cc_library(
    name = "arrays",
    hdrs = ["arrays.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@deps//:eigen",
    ],
)
