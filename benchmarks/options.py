"""Check that each option of a framework is in exactly one class of gpufit's table for it.

The classes are modelled, irrelevant to memory, and a doubt (gpufit/dialects/options/). SOURCE is
an unpacked wheel or a checkout of the framework. Without it the installed release is read.
"""

import argparse
import importlib
import pkgutil
import sys
from collections import Counter
from pathlib import Path

import option_lists

from gpufit.dialects.options.table import Options


def faults(options: set[str], table: Options) -> list[str]:
    """Returns a line for each option that is in no class, and for each name that is in two."""
    entries = Counter([*table.modelled.split(), *table.irrelevant.split(), *table.unmodelled])
    unclassed = [f"{name} is in no class" for name in options if table.entry(name) is None]
    repeated = [f"{name} is classed {times} times" for name, times in entries.items() if times > 1]
    return sorted(unclassed + repeated)


def main() -> int:
    frameworks = [module.name for module in pkgutil.iter_modules(option_lists.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=frameworks)
    parser.add_argument("source", type=Path, nargs="?")
    arguments = parser.parse_args()

    name = arguments.framework
    options = importlib.import_module(f"option_lists.{name}").options(arguments.source)
    if not options:
        sys.exit(f"No option of {name} was found. Its source may be laid out in a new way.")
    found = faults(options, importlib.import_module(f"gpufit.dialects.options.{name}").OPTIONS)
    print(*found, f"{name}: {len(options)} options, {len(found)} faults", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
