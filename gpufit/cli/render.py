"""The parts of a result that several commands show."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from gpufit.cli.output import Piece, can_show, nearby, quoted, say, say_table, say_wrapped

if TYPE_CHECKING:
    from gpufit import Applied, Estimate, Memory, SearchResult

BAR_WIDTH = 24

_VERDICT_STYLES = {"fits": "green", "too_big": "red", "unverified": "yellow"}


def heading(result: Estimate | SearchResult) -> None:
    size = f"{result.budget_mib:,} MiB"
    budget = "" if size in result.target else f" (budget {size})"
    say((str(result.config), "bold"), f" on {result.target}{budget}")


def verdict(result: Estimate) -> Piece:
    return f"{result.verdict.replace('_', ' ')} ({result.basis})", _VERDICT_STYLES[result.verdict]


def bar(size: int, largest: int) -> str:
    eighths = max(round(8 * BAR_WIDTH * size / max(largest, 1)), 1 if size > 0 else 0)
    if not can_show("█▏"):
        return "#" * -(-eighths // 8)
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()


def breakdown(memory: Memory) -> None:
    parts = {name: size for name, size in memory.breakdown.items() if size}
    largest = max(parts.values())
    rows = [[name, f"{size:,} MiB", bar(size, largest)] for name, size in parts.items()]
    say_table(rows, right=[1])


def caveats(result: Estimate | SearchResult) -> None:
    if result.assumptions:
        say()
        say(("Assumed:", "bold"))
        say_wrapped("  - ", result.assumptions)
    if result.warnings:
        say()
        warnings(result.warnings)


def warnings(texts: list[str] | tuple[str, ...]) -> None:
    say_wrapped("warning: ", texts, "yellow")


def value(item: object, missing: str) -> str:
    if item is None:
        return missing
    return item if isinstance(item, str) else json.dumps(item, default=str)


def arrow() -> str:
    return "→" if can_show("→") else "->"


def applied(result: Applied) -> None:
    warnings(result.warnings)
    config, source = nearby(result.config), nearby(result.source)
    say(
        f"Applied {source} to {config}."
        if result.changed
        else f"{config} already matches {source}."
    )
    if result.backup:
        say(f"The previous version is in {nearby(result.backup)}.")
        say(f"To undo: gpufit restore {quoted(result.config)}")
