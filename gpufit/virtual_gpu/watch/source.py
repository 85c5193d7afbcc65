"""What the program's source suggests about the part of the run that is not seen."""

from __future__ import annotations

import ast
import linecache
import re
import sys

from gpufit.virtual_gpu.places import Place, frames, is_own

_EVALUATES = re.compile(r"\.eval\(\)|\.train\(False\)|no_grad|inference_mode|validat|evaluat")
_UNFREEZES = re.compile(r"requires_grad *= *(?!False)\w|requires_grad_\((?!False)|unfreeze", re.I)


def may_evaluate(in_libraries: bool) -> bool:
    """Whether the user's code looks as if it does, or else the libraries that run its loop."""
    files = {frame.f_code.co_filename for frame in frames()}
    files = files if in_libraries else set(filter(is_own, files))
    loaded = (getattr(one, "__dict__", {}).get("__file__") for one in list(sys.modules.values()))
    files.update(file for file in loaded if isinstance(file, str) and is_own(file))
    sources = ("".join(linecache.getlines(file)) for file in files if file.endswith(".py"))
    return any(map(_EVALUATES.search, sources))


def later_unfreezing() -> Place | None:
    """A line that makes weights trainable, in a loop that is running or after the present line."""
    for frame in frames():
        file = frame.f_code.co_filename
        for statement in _still_to_run(file, frame.f_lineno) if is_own(file) else ():
            for line in range(statement.lineno, (statement.end_lineno or 0) + 1):
                if _UNFREEZES.search(linecache.getline(file, line).partition("#")[0]):
                    return Place(file, line)
    return None


def _still_to_run(file: str, line: int) -> list[ast.stmt]:
    """The statements of the function that holds a line, from the one that holds it onwards."""
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # generated code
        return []
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
    around = [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    body = (around[-1] if around else module).body
    later = [statement for statement in body if (statement.end_lineno or 0) >= line]
    while later and isinstance(first := later[0], ast.If | ast.With):  # `if __name__ == ...`
        inside = [statement for statement in first.body if (statement.end_lineno or 0) >= line]
        later = inside + later[1:]
    return [one for one in later if not isinstance(one, ast.FunctionDef | ast.ClassDef)]
