load("@rules_cc//cc:defs.bzl", "cc_library")
load("//plugins:defs.bzl", "aggrex_proto")
load("//plugins:join.bzl", "joined")

aggrex_proto(
    name = "journal_proto",
    src = "journal.proto",
)

aggrex_proto(
    name = "service_proto",
    src = "service.proto",
)

genrule(
    name = "service_stubs",
    srcs = ["service.proto"],
    outs = [
        "service.grpc.pb.cc",
        "service.grpc.pb.h",
    ],
    cmd = "$(location @deps//:bin/protoc) --grpc_out=$(GENDIR) $< " +
          "--plugin=protoc-gen-grpc=$(location @deps//:bin/grpc_cpp_plugin)",
    tools = [
        "@deps//:bin/grpc_cpp_plugin",
        "@deps//:bin/protoc",
    ],
)

cc_library(
    name = "models",
    srcs = ["models.cc"],
    hdrs = [
        "link.h",
        "models.h",
    ],
    linkstatic = True,
    deps = [
        ":service_proto",
        "//core",
    ],
)

cc_library(
    name = "server",
    srcs = joined(
        name = "server",
        srcs = glob(
            [
                "*.cc",
                "*.h",
            ],
            exclude = ["models.*"],
        ) + [
            "service.grpc.pb.cc",
            "service.grpc.pb.h",
        ],
    ),
    copts = ["-O0"],  # These files pass buffers on, and compute with none.
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [
        ":journal_proto",
        ":models",
        ":service_proto",
        "//core",
        "//tools:main",
        "@deps//:crypto",
        "@deps//:grpc",
    ],
    alwayslink = True,
)
