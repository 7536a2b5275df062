"""Makes `python -m rlfw` the same as the `rlfw` script."""

import sys

from rlfw.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
