load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "staleness",
    srcs = ["staleness.cc"],
    config = "config.proto",
    join = True,
)

aggrex_py_test(name = "staleness_test")

aggrex_contract_test(
    name = "contract_test",
    specs = ["staleness | mean"],
)
