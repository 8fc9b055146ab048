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
