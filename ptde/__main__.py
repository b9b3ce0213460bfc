"""Run the command line as `python -m ptde`."""

from ptde.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
