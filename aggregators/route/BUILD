load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "route",
    srcs = ["route.cc"],
    config = "route.proto",
    join = True,
)

aggrex_contract_test(
    name = "contract_test",
    specs = ["clip(norm=2) | route(match='half.*', to='clip(norm=0.01) | sum') | mean"],
)

aggrex_py_test(name = "route_test")
