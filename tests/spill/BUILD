load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "spill_test",
    srcs = ["spill_test.cc"],
    deps = [
        "//core",
        "@deps//:gtest",
    ],
)
