load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "dtype",
    hdrs = ["dtype.h"],
)

cc_library(
    name = "lanes",
    textual_hdrs = ["lanes-inl.h"],
    deps = [
        ":dtype",
        "@deps//:hwy",
    ],
)

cc_library(
    name = "convert",
    srcs = [
        "convert.cc",
        "float8.cc",
        "integers.cc",
    ],
    hdrs = [
        "convert.h",
        "float8.h",
    ],
    linkstatic = True,
    deps = [":lanes"],
)

cc_library(
    name = "binned_sum",
    srcs = [
        "binned_sum.cc",
        "bins.h",
        "bins-inl.h",
        "narrow_sweep-inl.h",
        "scalar_sum.cc",
        "shortcut-inl.h",
    ],
    hdrs = ["binned_sum.h"],
    # Otherwise GCC puts off a sweep's additions to its end, and spills their operands.
    copts = [
        "-fno-tree-reassoc",
        "-fno-tree-ter",
    ],
    linkstatic = True,
    deps = [":lanes"],
)

cc_library(
    name = "norms",
    srcs = ["norms.cc"],
    hdrs = ["norms.h"],
    linkstatic = True,
    deps = [":lanes"],
)

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = ["kernels_test.cc"],
    deps = [
        ":binned_sum",
        ":convert",
        "@deps//:gtest",
    ],
)
