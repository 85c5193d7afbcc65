"""Work out which copy `apply` means."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpufit.errors import GpufitError
from gpufit.storage.files import command, here, read, shown
from gpufit.storage.naming import KnownTargets, NamedCopy, named_copies
from gpufit.storage.record import CopyEntry, Record, best_entry, load

Choice = CopyEntry | NamedCopy
# The target of this machine's GPU, or a GpufitError that says why there is none.
LocalTarget = Callable[[], str]


def no_gpu() -> str:
    raise GpufitError("no NVIDIA GPU was found")


def choose(file: Path | None, local: LocalTarget, known: KnownTargets) -> Choice:
    """By the record where it has a say, and else by the names of the files."""
    record = load(here() if file is None else file.parent)
    if file is None:
        entries = [entry for entry in record.copies if entry.started_here] or record.copies
    elif as_copy := [entry for entry in record.copies if entry.copy == file]:
        return best_entry(as_copy, read(file))
    else:
        entries = [entry for entry in record.copies if entry.config == file]
    if not entries:
        return _by_name(file, record, local, known)
    last = entries[-1]
    if last.group is None:
        return last
    group = {e.copy: e for e in entries if (e.config, e.group) == (last.config, last.group)}
    return _for_this_gpu(list(group.values()), local)


def _by_name(file: Path | None, record: Record, local: LocalTarget, known: KnownTargets) -> Choice:
    if file is not None and read(file) is None:
        raise GpufitError("no such file", "Check the path.", file=shown(file))
    companions = {path for entry in record.copies for path in entry.companions}
    copies = [] if record.damaged else named_copies(record.folder, known)
    copies = [named for named in copies if named.copy not in companions]
    for named in copies:
        if named.copy == file:
            return named
    if copies := [named for named in copies if file in (None, named.config)]:
        return _for_this_gpu(copies, local, "--force")
    if file is None:
        raise record.missing(
            "no optimized copy was made from this folder",
            "Run `gpufit optimize CONFIG` first, or give the path of a copy.",
        )
    raise record.missing(
        "gpufit has no record of optimizing this file, or of writing it",
        "Run `gpufit optimize CONFIG` first.",
        file,
    )


def _for_this_gpu(copies: Sequence[Choice], local: LocalTarget, *flags: str) -> Choice:
    try:
        target = local()
    except GpufitError as error:
        problem = f"cannot choose a copy by this machine's GPU: {error.message}"
    else:
        matches = [choice for choice in copies if choice.target == target]
        if len(matches) == 1:
            return matches[0]
        count = "several configs have a copy" if matches else "no copy was made"
        problem, copies = f"{count} for this machine's GPU, {target}", matches or copies
    choices = [command("apply", c.copy, *flags) for c in copies if os.path.lexists(c.copy)]
    hint = "Run `gpufit optimize` for the GPU that you will train on"
    if not choices:
        raise GpufitError(problem, f"{hint}.")
    unchecked = " (nothing shows that the config has not changed since)" if flags else ""
    raise GpufitError(problem, f"{hint}, or choose a copy{unchecked}:", choices=choices)
