load("@aggrex//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")

aggrex_plugin(
    name = "clamp",
    srcs = ["clamp.cc"],
    config = "clamp.proto",
    deps = ["@aggrex//plugins:arrays"],
)

aggrex_contract_test(
    name = "clamp_test",
    plugins = [":clamp"],
    specs = ["clamp(limit=0.005) | mean"],
)
