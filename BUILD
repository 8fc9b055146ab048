load("//plugins:defs.bzl", "plugin_folder")

# Every folder here holds one family of plugins, as a target named after the folder.
plugin_folder(
    name = "builtin_plugins",
    plugins = [
        "//" + family
        for family in subpackages(
            include = [
                "aggregators/*",
                "executors/*",
                "plugins/formats/*",
            ],
            allow_empty = True,
        )
    ],
    visibility = ["//visibility:public"],
)
