"""The command line: the `shardkeep` script, and `python -m shardkeep`."""

import os
import sys
from collections.abc import Iterator

from shardkeep import _core
from shardkeep._storage.locations import locate_source


def _check_devices(scratch: _core.Location, size_bytes: int) -> Iterator[_core.DoctorCheck | None]:
    from shardkeep._doctor.launch import check_devices  # No other command waits for this import.

    return check_devices(scratch, size_bytes)


def main() -> int:
    """Runs the command in `sys.argv`, and returns its exit status."""
    if sys.argv[1:2] == ["run"]:
        from shardkeep._launch import run

        return run(sys.argv[2:])
    arguments = [os.fsencode(word) for word in sys.argv[1:]]
    return _core.run_command_line(arguments, locate_source, _check_devices)


if __name__ == "__main__":
    sys.exit(main())
