"""Macros that build a plugin and test it against the contract."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load(":join.bzl", "joined")

def _generate(name, src, imports = []):
    """Runs protoc, and returns the source and the header that it writes."""
    options = Label("//core:options.proto")
    source = native.package_relative_label(src)
    root = source.workspace_root or "."
    outs = [src.removesuffix("proto") + ending for ending in ["pb.cc", "pb.h"]]
    native.genrule(
        name = name + "_generate",
        srcs = depset([source, options]).to_list() + imports,
        outs = outs,
        cmd = "$(location @deps//:bin/protoc) -I%s -I%s --cpp_out=$(GENDIR)/%s $(location %s)" %
              (root, options.workspace_root or ".", root, src),
        tools = ["@deps//:bin/protoc"],
    )
    return outs

def aggrex_proto(name, src, imports = [], deps = [], **kwargs):
    """Compiles one .proto file. Its code must end up in exactly one shared library.

    Args:
      name: the cc_library to make.
      src: the .proto file.
      imports: the .proto files that it imports, besides core/options.proto.
      deps: the libraries that hold the code of those imports.
      **kwargs: passed to cc_library.
    """
    source, header = _generate(name, src, imports)
    cc_library(
        name = name,
        srcs = [source],
        hdrs = [header],
        copts = ["-O0"],  # Messages only describe; no tensor passes through this code.
        linkstatic = True,
        deps = deps + ["@deps//:protobuf"],
        **kwargs
    )

def aggrex_plugin(name, srcs, config = None, deps = [], join = False, visibility = None, **kwargs):
    """Builds the plugin libaggrex_NAME.so, which exports only its entry symbol.

    Args:
      name: the plugin's family, and the target that stands for the library.
      srcs: C++ sources, one of which holds AGGREX_PLUGIN.
      config: the .proto file with the family's config messages.
      deps: libraries besides //core. A plugin never depends on another plugin.
      join: whether to compile all as one file, which is quicker; see join.bzl.
      visibility: who may use the library; by default tests, and what lists the built-ins.
      **kwargs: passed to cc_binary.
    """
    core = Label("//core")
    exports = Label("//plugins:exports.lds")
    if join:
        srcs = joined(name, srcs + (_generate(name, config) if config else []))
    elif config:
        aggrex_proto(name = name + "_config", src = config, deps = [core])
        deps = deps + [name + "_config"]
    library = "libaggrex_%s.so" % name
    cc_binary(
        name = library,
        srcs = srcs,
        linkopts = ["-Wl,-z,defs,-z,nodelete,--version-script=$(location %s)" % exports],
        linkshared = True,
        deps = deps + [core, exports],
        **kwargs
    )
    native.filegroup(name = name, srcs = [library], visibility = visibility or ["//:__pkg__", "//plugins:__pkg__", "//tests:__subpackages__"])

def aggrex_contract_test(name, specs, plugins = [], dtype = "float32", **kwargs):
    """Tests that pipelines keep aggrex's promises (see docs/plugins.md).

    Args:
      name: the test.
      specs: pipelines that use the stage under test.
      plugins: aggrex_plugin targets to load besides the built-in ones.
      dtype: "float32" for a model with every kind of tensor, or "int32" for integers alone.
      **kwargs: passed to sh_test.
    """

    # buildifier: disable=native-sh-test
    native.sh_test(
        name = name,
        srcs = [Label("//plugins/contract")],
        data = plugins,
        env = {
            "AGGREX_CONTRACT_DTYPE": dtype,
            "AGGREX_CONTRACT_PLUGINS": ";".join(["$(rootpath %s)" % p for p in plugins]),
            "AGGREX_CONTRACT_SPECS": ";".join(specs),
        },
        **kwargs
    )

def _plugin_folder_impl(ctx):
    links = []
    for plugin in ctx.files.plugins:
        link = ctx.actions.declare_file("lib/aggrex/" + plugin.basename)
        ctx.actions.symlink(output = link, target_file = plugin)
        links.append(link)
    return DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))

plugin_folder = rule(
    _plugin_folder_impl,
    attrs = {"plugins": attr.label_list()},
    doc = "Gathers plugins in lib/aggrex, where the loader finds them as it does in an install.",
)
