workspace(name = "aggrex")

load("//third_party/bazel:deps.bzl", "aggrex_deps")

aggrex_deps()

load("//python:headers.bzl", "python_headers")

python_headers(name = "python_headers")
