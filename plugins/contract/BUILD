load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//plugins:join.bzl", "joined")

# The program behind aggrex_contract_test.
cc_binary(
    name = "contract",
    testonly = True,
    srcs = joined(
        name = "contract",
        srcs = [
            "contract.cc",
            "trial.cc",
            "trial.h",
        ],
    ),
    copts = ["-O1"],
    data = ["//:builtin_plugins"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "@deps//:gtest",
        "@deps//:hwy",
    ],
)
