load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "dtype",
    hdrs = ["dtype.h"],
)

cc_library(
    name = "convert",
    hdrs = ["convert.h"],
    deps = [":dtype"],
)

cc_library(
    name = "binned_sum",
    hdrs = ["binned_sum.h"],
    deps = [":dtype"],
)
