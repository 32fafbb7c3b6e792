"""The same as `transformer decode`. See `python decode.py --help`."""

import sys

from transformer.cli import main

if __name__ == "__main__":
    sys.exit(main(["decode", *sys.argv[1:]]))
