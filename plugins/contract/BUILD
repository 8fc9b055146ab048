load("@rules_cc//cc:defs.bzl", "cc_binary")

# The program behind aggrex_contract_test.
cc_binary(
    name = "contract",
    testonly = True,
    srcs = [
        "contract.cc",
        "trial.cc",
        "trial.h",
    ],
    copts = ["-O1"],
    data = ["//:builtin_plugins"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@deps//:gtest",
        "@deps//:hwy",
    ],
)
