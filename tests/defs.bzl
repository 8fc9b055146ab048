"""Runs pytest files against the built command line."""

load("@deps//:environment.bzl", "ENVIRONMENT")

def aggrex_py_test(name, srcs = None, data = [], env = {}, **kwargs):
    """A pytest run that may import tests.harness.

    Args:
      name: the test.
      srcs: its files; by default NAME.py.
      data: more files that it reads, relative to the repository root.
      env: more environment variables.
      **kwargs: passed to sh_test.
    """
    srcs = srcs or [name + ".py"]

    # buildifier: disable=native-sh-test
    native.sh_test(
        name = name,
        srcs = ["//tests:run_pytest.sh"],
        args = ["$(rootpath %s)" % src for src in srcs],
        data = srcs + data + ["//tests:harness.py", "//tools:aggrex"],
        env = {"AGGREX": "$(rootpath //tools:aggrex)", "AGGREX_ENV": ENVIRONMENT} | env,
        **kwargs
    )
