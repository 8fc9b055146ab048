filegroup(
    name = "clients",
    srcs = glob(["*.safetensors"]),
    visibility = ["//visibility:public"],
)
