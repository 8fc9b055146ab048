load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//plugins:defs.bzl", "plugin_folder")

exports_files(["pyproject.toml"])

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/**"]),
    visibility = [
        "//server/tests:__pkg__",
        "//tests:__subpackages__",
    ],
)

# Each of these folders holds one family of plugins, as a target named after the folder.
FAMILIES = subpackages(include = [
    "aggregators/*",
    "executors/*",
])

plugin_folder(
    name = "builtin_plugins",
    plugins = ["//" + family for family in FAMILIES] + ["//plugins:builtin_formats"],
    visibility = ["//visibility:public"],
)

# Beside lib/aggrex, where the command line finds it as it does in an install.
cc_binary(
    name = "libexec/aggrex-net",
    visibility = ["//tools:__subpackages__"],
    deps = ["//server"],
)
