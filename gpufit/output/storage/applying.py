"""Put an optimized copy in place of its original."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.output.storage import bounds
from gpufit.output.storage.atomic import Write, discard, write_all
from gpufit.output.storage.choosing import FindGpu, choose, no_gpu, shortfall
from gpufit.output.storage.files import (
    AccessError,
    digest,
    here,
    locate,
    mode_of,
    new_backup_path,
    shown,
)
from gpufit.output.storage.journal import Journal, journal_path
from gpufit.output.storage.ledger import Ledger, open_ledger, telling_news, tidy_around
from gpufit.output.storage.naming import KnownTargets
from gpufit.output.storage.record import ApplyEntry, load
from gpufit.output.storage.recovery import discard_spare, drop_applies
from gpufit.output.storage.vetting import vetted


@dataclass(frozen=True)
class Applied:
    """`changed` is False where `config` already had the content of `source`."""

    config: Path
    source: Path
    backup: Path | None
    changed: bool
    warnings: tuple[str, ...] = ()


def apply(
    file: Path | None = None,
    *,
    backup: bool = True,
    force: bool = False,
    local_gpu: FindGpu = no_gpu,
    known_targets: KnownTargets = tuple,
) -> Applied:
    """Replace a config by its optimized copy.

    `file` is either of the two; by default, the last copy made from the current folder.
    """
    file = file and locate(file)
    with telling_news() as news:
        tidy_around(file, news)
        found = choose(file, local_gpu, known_targets)
        config, backup_path = locate(found.config), None
        # First without the locks, so that they are only made where there is something to write.
        old, new = vetted(found, load(config.parent), file, force)
        if old != new:
            with open_ledger(config.parent, [here()], news) as ledger:
                old, new = vetted(found, ledger.main, file, force)
                if old != new:
                    backup_path = _replace(config, old, new, ledger, backup)
        if warning := shortfall(found, local_gpu):
            news.warn(warning)
    return Applied(config, found.copy, backup_path, old != new, tuple(news.warnings))


def _replace(config: Path, old: bytes, new: bytes, ledger: Ledger, backup: bool) -> Path | None:
    if backup:
        _drop_void_applies(config, old, ledger)
    ledger.drop_stale_pointers(config)
    bounds.trust_link(ledger.main, config)

    backup_path = new_backup_path(config) if backup else None
    entry = ApplyEntry(config, digest(old), digest(new), backup_path)
    earlier = len(ledger.main.applies_to(config))
    name = backup_path.name if backup_path else None
    journal = Journal("apply", config.name, digest(old), digest(new), earlier, name)
    for record in [*ledger.others, ledger.main]:
        record.applies.append(replace(entry, started_here=record.folder == here()))
    write_all(
        [
            *ledger.writes(*ledger.others),  # they lead the next command to the journal
            journal.write(config.parent),
            *ledger.writes(ledger.main),
            *([Write(backup_path, old, mode_of(config))] if backup_path else []),
            Write(config, new),  # last: whenever it is new, its backup and the record exist
        ]
    )
    discard(journal_path(config.parent))
    if not _is_recorded_here(entry):
        ledger.news.warn(
            "the current folder's record could not be written, so restore needs the config's path"
        )
    return backup_path


def _is_recorded_here(entry: ApplyEntry) -> bool:
    try:
        return entry in load(here()).applies
    except AccessError:
        return False


def _drop_void_applies(config: Path, content: bytes, ledger: Ledger) -> None:
    """An apply that left no trace on the config would cost a backup and a restore of its own."""
    pending = ledger.main.applies_to(config)
    while pending and pending[-1].before_sha256 == digest(content):
        discard_spare(pending.pop().backup, config, ledger.news)
        drop_applies(ledger.main, config, len(pending))
        ledger.news.warn(
            f"an earlier apply to {shown(config)} was cut short or undone by hand; "
            "this one takes its place"
        )
