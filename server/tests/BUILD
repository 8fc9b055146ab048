load("//tests:defs.bzl", "aggrex_py_test")

filegroup(
    name = "support",
    srcs = [
        "conftest.py",
        "servers.py",
    ],
)

aggrex_py_test(
    name = "admission_test",
    data = [":support"],
    tags = ["no-asan"],
)

aggrex_py_test(
    name = "rounds_test",
    data = [
        ":support",
        "//tests:server_sample",
    ],
)

aggrex_py_test(
    name = "tls_test",
    data = [
        ":support",
        "//:manual",
        "//examples/clients",
    ],
    tags = ["no-asan"],
)

aggrex_py_test(
    name = "faults_test",
    data = [":support"],
    tags = ["no-asan"],
)
