load("//plugins:defs.bzl", "aggrex_contract_test", "aggrex_plugin")
load("//tests:defs.bzl", "aggrex_py_test")

aggrex_plugin(
    name = "drive",
    srcs = [
        "codecs.h",
        "drive.cc",
        "eden.cc",
        "signs.cc",
    ],
    config = "drive.proto",
    join = True,
    deps = [
        "//kernels/codecs:arithmetic",
        "//kernels/codecs:random",
        "//kernels/codecs:rotation",
    ],
)

aggrex_py_test(name = "drive_test")

aggrex_contract_test(
    name = "contract_test",
    specs = [
        "drive | mean",
        "drive(rotation=none) | sum",
        "eden(bits=2.5) | mean",
    ],
)
