load("//plugins:defs.bzl", "plugin_folder")

exports_files(["pyproject.toml"])

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/**"]),
    visibility = ["//tests:__subpackages__"],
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
