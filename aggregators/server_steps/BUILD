load("//plugins:defs.bzl", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "server_steps",
    srcs = ["server_steps.cc"],
    config = "config.proto",
    deps = ["//kernels/robust:step"],
)

aggrex_py_test(name = "server_steps_test")
