"""Tell from the source of the calls under way whether an out-of-memory error would be caught."""

from __future__ import annotations

import ast
import linecache
import re
from functools import cache

from gpufit.virtual_gpu.places import frames

_COVERS_IT = re.compile(r"Exception\b|RuntimeError|OutOfMemory|OOM")
# These catch every error only to report it.
_RUNNERS = re.compile(
    r"-packages/(hydra|click|typer|fire)/|/(multiprocessing|concurrent)/|threading"
)


def would_be_caught() -> bool:
    return any(
        frame.f_lineno in lines
        for frame in frames()
        for lines in _guarded_lines(frame.f_code.co_filename)
    )


@cache
def _guarded_lines(file: str) -> list[range]:
    """The bodies of the `try` statements after which the program may go on."""
    try:
        tree = ast.parse("" if _RUNNERS.search(file) else "".join(linecache.getlines(file)))
    except SyntaxError:  # generated code
        return []
    return [
        range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and any(map(_may_recover, node.handlers))
    ]


def _may_recover(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or _COVERS_IT.search(ast.unparse(handler.type))
    leaves = any(
        isinstance(node, ast.Continue | ast.Break | ast.Return) for node in ast.walk(handler)
    )
    last = handler.body[-1]
    ends_the_program = isinstance(last, ast.Raise) or "exit(" in ast.unparse(last)
    return bool(catches) and (leaves or not ends_the_program)
