"""The command line: the `shardkeep` script, and `python -m shardkeep`."""

import os
import sys

from shardkeep import _core
from shardkeep._paths import locate


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    return _core.run_command_line([os.fsencode(word) for word in sys.argv[1:]], locate)


if __name__ == "__main__":
    sys.exit(main())
