"""Programs that turn the built product into something to hand out."""

def _own_headers_impl(ctx):
    # buildifier: disable=native-cc-info
    headers = ctx.attr.library[CcInfo].compilation_context.headers.to_list()
    own = [file for file in headers if file.owner.workspace_name == ctx.label.workspace_name]
    return DefaultInfo(files = depset(own), runfiles = ctx.runfiles(own))

# buildifier: disable=native-cc-info
own_headers = rule(
    _own_headers_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
    doc = "The headers of a library and of its dependencies in this repository.",
)

def packager(name, data = [], **kwargs):
    """Runs tools/package/NAME.py in a folder that holds the built product.

    Args:
      name: the program, and its module.
      data: what it packs besides the command line, the core, the plugins and the licences.
      **kwargs: passed to sh_binary.
    """

    # buildifier: disable=native-sh-binary
    native.sh_binary(
        name = name,
        srcs = ["run.sh"],
        data = data + native.glob(["licenses/*"]) + [
            name + ".py",
            "bundle.py",
            "//:builtin_plugins",
            "//core:libaggrex_core.so",
            "//tools:aggrex",
        ],
        **kwargs
    )
