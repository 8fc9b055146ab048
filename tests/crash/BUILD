load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tests:defs.bzl", "aggrex_py_test")

cc_binary(
    name = "libfaults.so",
    testonly = True,
    srcs = ["faults.cc"],
    linkshared = True,
)

aggrex_py_test(
    name = "crash_test",
    data = [":libfaults.so"],
    env = {"FAULTS": "$(rootpath :libfaults.so)"},
    # AddressSanitizer must be the first library loaded, and so must this one.
    tags = ["no-asan"],
)
