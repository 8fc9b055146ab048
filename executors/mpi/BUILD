load("//plugins:defs.bzl", "aggrex_plugin")

aggrex_plugin(
    name = "mpi",
    srcs = ["mpi.cc"],
    config = "mpi.proto",
    join = True,
    deps = [
        "//plugins/threads",
        "@deps//:mpi",
    ],
)
