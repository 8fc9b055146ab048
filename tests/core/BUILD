load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "core_test",
    srcs = ["core_test.cc"],
    copts = ["-O1"],
    data = ["//:builtin_plugins"],
    deps = [
        "//core",
        "@deps//:gtest",
        "@deps//:hwy",
    ],
)
