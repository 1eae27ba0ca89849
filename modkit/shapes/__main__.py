"""``python -m modkit.shapes FILE...``: ``modkit check`` in a chosen interpreter."""

import sys

from modkit.shapes.hosts.command import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
