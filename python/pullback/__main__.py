"""The `pullback` command. It is the same Rust code that `cargo install` builds."""

import signal
import sys

from ._pullback import _command


def main() -> int:
    # The command handles Ctrl-C itself. Python's handler would raise once it has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
