load(":defs.bzl", "aggrex_py_test")

exports_files([
    "harness.py",
    "run_pytest.sh",
])

filegroup(
    name = "samples",
    srcs = glob(["samples/**"]),
    visibility = ["//tests:__subpackages__"],
)

[
    aggrex_py_test(
        name = file.removesuffix(".py"),
        data = [":samples"],
    )
    for file in glob(["*_test.py"])
]

filegroup(
    name = "server_sample",
    srcs = glob(["samples/server/**"]),
    visibility = ["//server/tests:__pkg__"],
)
