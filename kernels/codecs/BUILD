load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "random",
    hdrs = ["random.h"],
)

cc_library(
    name = "lanes",
    textual_hdrs = ["lanes-inl.h"],
    visibility = ["//visibility:private"],
    deps = ["//kernels:lanes"],
)

[
    cc_library(
        name = name,
        srcs = [name + ".cc"],
        hdrs = [name + ".h"],
        linkstatic = True,
        textual_hdrs = [name + ".cc"],
        deps = [":lanes"],
    )
    for name in [
        "arithmetic",
        "grid",
        "selection",
    ]
]

cc_library(
    name = "rotation",
    srcs = [
        "centroids.h",
        "rotation.cc",
    ],
    hdrs = ["rotation.h"],
    linkstatic = True,
    textual_hdrs = [
        "hadamard-inl.h",
        "rotation.cc",
    ],
    deps = [
        ":arithmetic",
        ":lanes",
        ":random",
    ],
)

cc_library(
    name = "gamma",
    srcs = ["gamma.cc"],
    hdrs = ["gamma.h"],
    linkstatic = True,
)
