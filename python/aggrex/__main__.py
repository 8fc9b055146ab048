"""The `aggrex` command, which the wheel carries."""

import os
import signal
import sys

from aggrex._plugins import private_folder


def main() -> None:
    if folders := os.environ.get("AGGREX_PLUGIN_PATH"):
        os.environ["AGGREX_PLUGIN_PATH"] = ":".join(map(private_folder, folders.split(":")))
    # Python ignores these, and a program that it becomes would too.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "aggrex"), ["aggrex", *sys.argv[1:]])


if __name__ == "__main__":
    main()
