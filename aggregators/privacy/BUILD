load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//plugins:join.bzl", "joined")
load("//tests:defs.bzl", "aggrex_py_test")
load("//tests/fuzz:defs.bzl", "aggrex_fuzzer")

cc_library(
    name = "secagg",
    srcs = joined(
        name = "secagg",
        srcs = [
            "graph.cc",
            "secagg_client.cc",
            "secagg_server.cc",
            "wire.cc",
        ],
    ),
    hdrs = [
        "graph.h",
        "secagg.h",
        "secagg_client.h",
        "wire.h",
    ],
    linkstatic = True,
    deps = [
        "//core",
        "//kernels/privacy",
    ],
)

aggrex_plugin(
    name = "privacy",
    srcs = [
        "distributed_dp.cc",
        "dp.h",
        "dp_mean.cc",
        "exact_channel.h",
        "ledger.cc",
        "ledger.h",
        "modular_clip.cc",
        "plugin.cc",
        "secure_sum.cc",
        "stages.h",
        "word_sum.cc",
        "word_sum.h",
    ],
    config = "privacy.proto",
    join = True,
    deps = [
        ":secagg",
        "//kernels/codecs:rotation",
    ],
)

cc_test(
    name = "secagg_test",
    srcs = [
        "secagg_test.cc",
        "test_session.h",
    ],
    copts = ["-O0"],
    deps = [
        ":secagg",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "pipeline_test",
    srcs = ["pipeline_test.cc"],
    copts = ["-O0"],
    data = ["//:builtin_plugins"],
    deps = [
        "//core",
        "@deps//:gtest",
    ],
)

aggrex_fuzzer(
    name = "secagg_fuzzer",
    srcs = [
        "secagg_fuzzer.cc",
        "test_session.h",
    ],
    deps = [":secagg"],
)

aggrex_py_test(
    name = "privacy_test",
    srcs = [
        "composition_test.py",
        "secure_sum_test.py",
    ],
)

aggrex_py_test(
    name = "dp_test",
    tags = ["no-asan"],
)

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "secure_sum(upper=8) | mean",
        "dp_mean(clip=1, noise_multiplier=1, clients_per_round=11, delta=1e-6)",
    ],
)
