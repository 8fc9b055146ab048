"""libFuzzer programs, which tests/fuzz/run builds and runs."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

def aggrex_fuzzer(name, srcs, deps = [], plugins = [], **kwargs):
    """A program around LLVMFuzzerTestOneInput.

    Args:
      name: the program.
      srcs: its sources.
      deps: libraries besides //core.
      plugins: the plugins that a Registry finds when it runs.
      **kwargs: passed to cc_binary.
    """
    cc_binary(
        name = name,
        srcs = srcs + ["//tests/fuzz:coverage.cc", "@libfuzzer//:libfuzzer.a"],
        data = plugins,
        # The first definition counts, and coverage.cc comes before libFuzzer.
        linkopts = ["-Wl,-z,muldefs,--export-dynamic"],
        tags = ["manual"],
        deps = deps + ["//core"],
        **kwargs
    )
