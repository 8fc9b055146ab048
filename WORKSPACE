workspace(name = "aggrex")

load("//third_party/bazel:deps.bzl", "aggrex_deps")

aggrex_deps()
