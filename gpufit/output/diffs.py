"""The changed lines of a config and of the files that it links to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from gpufit.config.config import Config
from gpufit.config.rewrite import Rewritten
from gpufit.core.redaction import redacted, secrets_in
from gpufit.documents.text import split_lines
from gpufit.planning.result import Conclusion

_WINDOW = 200  # lines compared at a time


def with_diff(conclusion: Conclusion, original: Config) -> Conclusion:
    diff = unified_diff(original, conclusion.new) if conclusion.new else ""
    return replace(conclusion, result=replace(conclusion.result, diff=diff))


def unified_diff(original: Config, new: Rewritten) -> str:
    diff = ""
    for old, edited in zip(original.documents, new.config.documents, strict=True):
        name = "command" if old.is_command else old.path.name
        if hunks := "".join(_hunks(split_lines(old.parsed.code), split_lines(edited.parsed.code))):
            diff += f"--- {name}\n+++ {name} (optimized)\n{hunks}"
    return redacted(diff, secrets_in(original.data))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the changed lines and none of their neighbours, which may hold a secret.

    Where lines repeat, `difflib.unified_diff` takes quadratic time or reports them as changed.
    """
    i = j = 0
    while i < len(old) or j < len(new):
        if old[i : i + 1] == new[j : j + 1]:
            i, j = i + 1, j + 1
            continue
        matcher = SequenceMatcher(None, old[i : i + _WINDOW], new[j : j + _WINDOW], autojunk=False)
        _, _, removed, _, added = matcher.get_opcodes()[0]
        yield f"@@ -{_span(i, removed)} +{_span(j, added)} @@\n"
        yield from (f"-{line}\n" for line in old[i : i + removed])
        yield from (f"+{line}\n" for line in new[j : j + added])
        i, j = i + removed, j + added


def _span(before: int, count: int) -> str:
    return str(before + 1) if count == 1 else f"{before + bool(count)},{count}"
