load("//tests:defs.bzl", "aggrex_py_test")

aggrex_py_test(
    name = "rounds_test",
    data = [
        "servers.py",
        "//tests:server_sample",
    ],
)

aggrex_py_test(
    name = "tls_test",
    data = [
        "servers.py",
        "//:manual",
        "//examples/clients",
    ],
    tags = ["no-asan"],
)

aggrex_py_test(
    name = "faults_test",
    data = ["servers.py"],
    tags = ["no-asan"],
)
