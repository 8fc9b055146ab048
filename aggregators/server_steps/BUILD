load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "server_steps",
    srcs = ["server_steps.cc"],
    config = "config.proto",
    join = True,
    deps = ["//kernels/robust:step"],
)

aggrex_py_test(name = "server_steps_test")

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "mean | sgd(momentum=0.9, nesterov=true)",
        "median | yogi(learning_rate=0.1)",
    ],
)
