load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//plugins:join.bzl", "joined")
load("//tests:defs.bzl", "aggrex_py_test")

cc_binary(
    name = "_native.so",
    srcs = joined(
        name = "native",
        srcs = glob([
            "native/*.cc",
            "native/*.h",
        ]),
    ),
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--version-script=$(location native/exports.lds)"],
    linkshared = True,
    deps = [
        "native/exports.lds",
        "//core",
        "@python_headers//:nanobind",
    ],
)

# What the wheel holds besides the product that an install has too.
filegroup(
    name = "package",
    srcs = glob(
        ["aggrex/**"],
        exclude = ["**/__pycache__/**"],
    ) + [
        "_native.so",
        "backend/aggrex_metadata.py",
        "//:pyproject.toml",
        "@python_headers//:tag",
    ],
    visibility = ["//tools/package:__pkg__"],
)

# Builds the wheel, installs it, and tests what was installed.
aggrex_py_test(
    name = "wheel_test",
    srcs = glob(["tests/*_test.py"]),
    data = [
        "tests/conftest.py",
        "//tools/package:wheel",
    ],
    tags = ["no-asan"],
)
