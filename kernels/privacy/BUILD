load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

cc_library(
    name = "privacy",
    srcs = [
        "crypto.cc",
        "noise.cc",
        "renyi.cc",
        "shamir.cc",
        "words.cc",
    ],
    hdrs = glob(["*.h"]),
    linkstatic = True,
    textual_hdrs = ["words.cc"],
    visibility = ["//visibility:public"],
    deps = [
        "//kernels:dtype",
        "//kernels:lanes",
        "@deps//:crypto",
        "@deps//:hwy",
    ],
)

cc_test(
    name = "privacy_test",
    srcs = ["privacy_test.cc"],
    deps = [
        ":privacy",
        "@deps//:gtest",
    ],
)
