load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tests:defs.bzl", "aggrex_py_test")

cc_binary(
    name = "aggregate",
    srcs = ["aggregate.cc"],
    data = ["//:builtin_plugins"],
    deps = ["//core"],
)

aggrex_py_test(
    name = "aggregate_test",
    data = [
        ":aggregate",
        "//examples/clients",
    ],
)
