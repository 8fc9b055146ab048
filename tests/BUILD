load(":defs.bzl", "aggrex_py_test")

exports_files([
    "harness.py",
    "run_pytest.sh",
])

[
    aggrex_py_test(
        name = file.removesuffix(".py"),
        data = glob(["samples/**"]),
    )
    for file in glob(["*_test.py"])
]
