load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "load",
    textual_hdrs = ["load-inl.h"],
    visibility = ["//visibility:private"],
    deps = ["//kernels:lanes"],
)

cc_library(
    name = "cohort",
    srcs = [
        "gram.cc",
        "lookahead.h",
        "mix.cc",
        "order.cc",
    ],
    hdrs = [
        "gram.h",
        "mix.h",
        "order.h",
    ],
    linkstatic = True,
    textual_hdrs = [
        "average-inl.h",
        "gram.cc",
        "mix.cc",
        "network-inl.h",
        "order.cc",
        "tile-inl.h",
    ],
    deps = [
        ":load",
        "//kernels:convert",
    ],
)

cc_library(
    name = "step",
    srcs = ["step.cc"],
    hdrs = ["step.h"],
    linkstatic = True,
    textual_hdrs = ["step.cc"],
    deps = [":load"],
)

cc_test(
    name = "robust_test",
    srcs = ["robust_test.cc"],
    deps = [
        ":cohort",
        ":step",
        "@deps//:gtest",
        "@deps//:hwy",
    ],
)
