"""AxolotlInputConfig with its base classes and its `trl` block, and each plugin's arguments."""

import ast
from pathlib import Path

from . import classes_in, fields_of, package_folder, within


def options(source: Path | None) -> set[str]:
    package = package_folder("axolotl", source)
    schemas = {found.name: found for found in classes_in(package.glob("utils/schemas/*.py"))}
    whole = schemas["AxolotlInputConfig"]
    bases = [schemas[name] for base in whole.bases if (name := ast.unparse(base)) in schemas]
    plugins = [
        found
        for found in classes_in(package.glob("integrations/*/args.py"))
        if found.name.endswith("Args") or found.name == "SwanLabConfig"
    ]
    # llm_compressor nests its CompressionArgs in a block.
    top_level = [found for found in plugins if found.name != "CompressionArgs"]
    names = fields_of(whole, *bases, *top_level) | within("trl", fields_of(schemas["TRLConfig"]))
    return {name for name in names if not name.isupper()}
