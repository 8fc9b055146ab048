"""Compiles several source files as one, since most of a file's time goes to library headers."""

# GCC takes a file that #line names for a header, and would warn of its unnamed namespaces.
_JOIN = """
echo '#pragma GCC diagnostic ignored "-Wsubobject-linkage"' >$@
for file in $(SRCS); do echo "#line 1 \\"$$file\\""; cat $$file; done >>$@
"""

def joined(name, srcs, parts = 1):
    """Joins C++ sources end to end. Messages and debuggers still name the original lines.

    What one file keeps in an unnamed namespace must not have the name of anything in another.

    Args:
      name: the start of the names of the files that are made.
      srcs: sources and headers.
      parts: how many files to make, so that they compile side by side.

    Returns:
      The `srcs` for a C++ rule.
    """
    sources = [src for src in srcs if src.endswith(".cc")]
    result = [src for src in srcs if src not in sources]
    for part in range(parts):
        unit = "%s.joined%d" % (name, part)
        native.genrule(
            name = unit,
            srcs = sources[part * len(sources) // parts:(part + 1) * len(sources) // parts],
            outs = [unit + ".cc"],
            cmd = _JOIN,
        )
        result.append(unit + ".cc")
    return result
