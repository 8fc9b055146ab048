load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "driver",
    srcs = ["driver.cc"],
    data = ["//:builtin_plugins"],
    deps = [
        "//core",
        "@deps//:benchmark",
        "@deps//:hwy",
    ],
)
