load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "byzantine",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    config = "config.proto",
    join = True,
    deps = ["//kernels/robust:cohort"],
)

aggrex_py_test(
    name = "byzantine_test",
    data = ["oracles.py"],
    tags = ["no-asan"],
)

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "median",
        "trimmed_mean",
        "krum(select=2)",
        "bulyan",
        "geometric_median",
        "centered_clip(radius=1)",
        "nnm | trimmed_mean",
        "bucket | geometric_median",
    ],
)
