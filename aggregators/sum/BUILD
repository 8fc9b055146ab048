load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "sum",
    srcs = [
        "accumulators.h",
        "floats.cc",
        "integers.cc",
        "sum.cc",
        "wide_integer.h",
    ],
    config = "sum.proto",
    join = True,
)

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "mean",
        "sum",
    ],
)

aggrex_py_test(name = "sum_test")

aggrex_contract_test(
    name = "integer_contract_test",
    dtype = "int32",
    specs = ["sum"],
)
