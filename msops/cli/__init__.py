"""The `msops` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import msops
from msops.cli import bench, check, explain, info, new, profile, simulate


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 1 if a check failed, and 2 if the command could not run."""
    parser = argparse.ArgumentParser(prog="msops", description="Write, prove and time operators.")
    parser.add_argument("--version", action="version", version=f"msops {msops.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (info, new, check, bench, profile, explain, simulate):
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        print(f"msops: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
