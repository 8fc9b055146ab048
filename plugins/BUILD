exports_files(["exports.lds"])

filegroup(
    name = "builtin_formats",
    srcs = ["//plugins/" + family for family in subpackages(include = ["formats/*"])],
    visibility = ["//:__pkg__"],
)
