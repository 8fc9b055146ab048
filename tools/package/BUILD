load("//tests:defs.bzl", "aggrex_py_test")
load(":defs.bzl", "own_headers", "packager")

own_headers(
    name = "headers",
    library = "//core",
)

packager(
    name = "install",
    data = [
        ":headers",
        "//core:options.proto",
    ],
    visibility = ["//visibility:public"],
)

packager(
    name = "wheel",
    data = [
        ":headers",
        "//python:package",
    ],
    visibility = ["//visibility:public"],
)

aggrex_py_test(
    name = "install_test",
    data = [":install"],
    tags = ["no-asan"],
)
