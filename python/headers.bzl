"""Exposes nanobind, and the headers of the interpreter in $AGGREX_PYTHON, as a repository."""

_QUERY = """
import sys, sysconfig
print(sys.version_info.minor)
print(sysconfig.get_path("include"))
print(sysconfig.get_config_var("MULTIARCH"))
"""

# nanobind can keep to the stable ABI from this minor version on.
_STABLE_MINOR = 12

# Of the interpreter in the build environment, whose headers serve any CPython of that version.
_OWN_MINOR = 11

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["tag"])

cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = ["-fvisibility=hidden", "-fno-strict-aliasing"],
    defines = {defines},
    includes = ["include", "nanobind/ext/robin_map/include", "nanobind/include"],
    textual_hdrs = glob(["include/**", "nanobind/ext/**/*.h", "nanobind/include/**", "nanobind/src/*"]),
)
"""

def _run(ctx, *command):
    done = ctx.execute(command)
    if done.return_code:
        fail(done.stderr)
    return done.stdout

def _python_headers_impl(ctx):
    env = ctx.getenv("AGGREX_ENV")
    python = ctx.getenv("AGGREX_PYTHON") or env + "/bin/python"
    minor, include, multiarch = _run(ctx, python, "-I", "-c", _QUERY).splitlines()
    minor = int(minor)
    if minor == _OWN_MINOR:
        include = "%s/include/python3.%d" % (env, minor)
    if not ctx.path(include + "/Python.h").exists:
        fail("%s has no Python.h: install that Python's headers (python3-dev)" % include)

    # Copied, since the toolchain admits no header from outside its environment. Debian keeps the
    # real pyconfig.h in a folder for the architecture.
    _run(ctx, "cp", "-rL", include, "include")
    config = ctx.path(include).dirname.get_child(multiarch, ctx.path(include).basename, "pyconfig.h")
    if config.exists:
        _run(ctx, "cp", config, "include")

    ctx.symlink("%s/lib/python3.%d/site-packages/nanobind" % (env, _OWN_MINOR), "nanobind")
    stable = minor >= _STABLE_MINOR
    ctx.file("tag", "cp3%d-abi3" % _STABLE_MINOR if stable else "cp3%d-cp3%d" % (minor, minor))
    ctx.file("BUILD", _BUILD.format(defines = ["Py_LIMITED_API=0x030C0000"] if stable else []))

python_headers = repository_rule(_python_headers_impl)
