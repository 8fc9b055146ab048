load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//plugins:defs.bzl", "aggrex_proto")
load("//plugins:join.bzl", "joined")

exports_files(["options.proto"])

# Each message's code lives in exactly one shared library; these live in the core's.
SHARED = [
    "options",
    "stored",
]

PROTOS = [file.removesuffix(".proto") for file in glob(["*.proto"])]

[
    aggrex_proto(
        name = proto + "_proto",
        src = proto + ".proto",
        imports = [] if proto in SHARED else ["stored.proto"],
        deps = [] if proto in SHARED else [":stored_proto"],
        alwayslink = True,
    )
    for proto in PROTOS
]

KERNELS = [
    "//kernels:binned_sum",
    "//kernels:convert",
    "//kernels:norms",
    "//kernels/codecs:arithmetic",
]

cc_binary(
    name = "libaggrex_core.so",
    srcs = joined(
        name = "core",
        srcs = glob(
            [
                "*.cc",
                "*.h",
            ],
        ),
        parts = 4,
    ),
    linkopts = ["-Wl,-z,defs,-soname,libaggrex_core.so"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = KERNELS + [proto + "_proto" for proto in PROTOS] + [
        "@deps//:absl",
        "@deps//:json",
        "@deps//:xxhash",
    ],
)

# The headers, and the one shared copy of the code.
cc_library(
    name = "core",
    srcs = [":libaggrex_core.so"],
    hdrs = glob(["*.h"]) + ["options.pb.h"],
    visibility = ["//visibility:public"],
    deps = KERNELS + [
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)
