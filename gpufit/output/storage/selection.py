"""Select the copy that `apply` means: by the record, the names of files and this GPU."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.copy_names import KnownTargets, NamedCopy, named_copies
from gpufit.output.storage.files import command, file_digest, here, read, shown
from gpufit.output.storage.record import CopyEntry, Record, best_entry, load

Choice = CopyEntry | NamedCopy


@dataclass(frozen=True)
class LocalGpu:
    target: str
    kind: str = ""
    free_mib: int = 0


# Raises a GpufitError that says why, if this machine has none.
FindGpu = Callable[[], LocalGpu]


def no_gpu() -> LocalGpu:
    raise GpufitError("no NVIDIA GPU was found")


def choose_copy(file: Path | None, local: FindGpu, known: KnownTargets) -> Choice:
    """Return the copy by the record, or by the names of the files where the record has none."""
    record = load(here() if file is None else file.parent)
    if file is None:
        entries = [entry for entry in record.copies if entry.started_here] or record.copies
    elif as_copy := [entry for entry in record.copies if entry.copy == file]:
        return best_entry(as_copy, file_digest(file))
    else:
        entries = [entry for entry in record.copies if entry.config == file]
    if not entries:
        return _by_name(file, record, local, known)
    last = entries[-1]
    if last.group is None:
        return last
    group = {e.copy: e for e in entries if (e.config, e.group) == (last.config, last.group)}
    copies = list(group.values())
    return _for_this_gpu(copies, partial(_best_of_group, copies), local)


def _by_name(file: Path | None, record: Record, local: FindGpu, known: KnownTargets) -> Choice:
    if file is not None and read(file) is None:
        raise GpufitError("no such file", "Check the path.", file=shown(file))
    companions = {path: entry.copy for entry in record.copies for path in entry.companions}
    if file and file in companions:
        raise GpufitError(
            "this file goes with an optimized copy, and never replaces its own original",
            "Apply the copy that points at it:",
            file=shown(file),
            choices=[command("apply", companions[file])],
        )
    copies = [] if record.damaged else named_copies(record.folder, known)
    copies = [named for named in copies if named.copy not in companions]
    for named in copies:
        if named.copy == file:
            return named
    if copies := [named for named in copies if file in (None, named.config)]:
        return _for_this_gpu(copies, partial(_named_for, copies, known), local, "--force")
    if file is None:
        raise record.missing(
            "no optimized copy was made from this folder",
            "Run `gpufit optimize CONFIG` first. For copies in another folder: gpufit apply CONFIG",
        )
    raise record.missing(
        "gpufit has no record of optimizing this file, or of writing it",
        "Run `gpufit optimize CONFIG` first.",
        file,
    )


def memory_warning(choice: Choice, local: FindGpu) -> str | None:
    """Return a warning if the copy is known to need more than this machine's GPU has free."""
    with suppress(GpufitError):
        if isinstance(choice, CopyEntry) and choice.needs_mib:
            free_mib = local().free_mib
            if choice.needs_mib > free_mib:
                return (
                    f"{choice.copy.name} needs up to {choice.needs_mib:,} MiB, but this machine's "
                    f"GPU has {free_mib:,} MiB free; `gpufit optimize` with no --gpu plans for it"
                )
    return None


def _best_of_group(entries: Sequence[CopyEntry], gpu: LocalGpu) -> Sequence[Choice]:
    """Return the best copy for this GPU, if any is for its model or for a like one.

    Two people may have one model of GPU, with different amounts of memory free.
    """

    def rank(entry: CopyEntry) -> tuple[bool, bool, int, bool]:
        needs = entry.needs_mib or 0
        fits, same_kind = needs <= gpu.free_mib, entry.gpu_kind == gpu.kind
        return fits, same_kind, needs if fits else -needs, entry.target == gpu.target

    matches = [e for e in entries if e.target == gpu.target or e.gpu_kind == gpu.kind]
    return sorted(matches, key=rank)[-1:]


def _named_for(copies: Sequence[NamedCopy], known: KnownTargets, gpu: LocalGpu) -> Sequence[Choice]:
    """Return the copies named for this GPU, alone or followed by the name of a profile file."""
    return [
        named
        for named in copies
        if named.target == gpu.target
        or (named.target.startswith(f"{gpu.target}_") and named.target not in known())
    ]


def _for_this_gpu(
    copies: Sequence[Choice],
    matching: Callable[[LocalGpu], Sequence[Choice]],
    local: FindGpu,
    *flags: str,
) -> Choice:
    """Return the one copy that matches this GPU, or raise an error that lists the choices."""
    try:
        gpu = local()
    except GpufitError as error:
        problem = f"cannot choose a copy by this machine's GPU: {error.message}"
    else:
        matches = matching(gpu)
        if len(matches) == 1:
            return matches[0]
        count = "there are several copies" if matches else "no copy was made"
        problem, copies = f"{count} for this machine's GPU, {gpu.target}", matches or copies
    choices = [command("apply", c.copy, *flags) for c in copies if os.path.lexists(c.copy)]
    hint = "Run `gpufit optimize` for the GPU that you will train on"
    if not choices:
        raise GpufitError(problem, f"{hint}.")
    unchecked = " (nothing shows that the config has not changed since)" if flags else ""
    raise GpufitError(problem, f"{hint}, or choose a copy{unchecked}:", choices=choices)
