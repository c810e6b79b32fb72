"""`python -m msops`, the same as the `msops` command."""

from msops.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
