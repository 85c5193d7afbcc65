"""Put an optimized copy in place of its original."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.output.storage.atomic import Write, discard, write_all, write_like
from gpufit.output.storage.checks import checked_contents, trust_link
from gpufit.output.storage.copy_names import KnownTargets
from gpufit.output.storage.files import AccessError, digest, here, locate, shown, unused_name
from gpufit.output.storage.journal import Journal, discard_spare_backup, journal_path
from gpufit.output.storage.record import ApplyEntry, backup_path, load
from gpufit.output.storage.selection import FindGpu, choose_copy, memory_warning, no_gpu
from gpufit.output.storage.session import Session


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
    with Session() as session:
        session.recover_near(file)
        choice = choose_copy(file, local_gpu, known_targets)
        config = locate(choice.config)
        # First without the locks, so that they are only made where there is something to write.
        old, new = checked_contents(choice, load(config.parent), file, force)
        if old != new:
            session.lock(config.parent, [here()])
            old, new = checked_contents(choice, session.main, file, force)
        saved = _replace(config, old, new, backup, session) if old != new else None
    if warning := memory_warning(choice, local_gpu):
        session.warn(warning)
    return Applied(config, choice.copy, saved, old != new, tuple(session.warnings))


def _replace(config: Path, old: bytes, new: bytes, backup: bool, session: Session) -> Path | None:
    """Return the backup, if one is made."""
    saved = None
    if backup:
        _forget_undone_applies(config, old, session)
        saved = unused_name(config, ".backup")
    session.drop_stale_applies(config)
    trust_link(session.main, config)

    entry = ApplyEntry(config, digest(old), digest(new), saved.name if saved else None)
    earlier = len(session.main.applies_to(config))
    journal = Journal("apply", config.name, digest(old), digest(new), earlier, entry.backup)
    for record in [*session.others, session.main]:
        record.applies.append(replace(entry, started_here=record.folder == here()))
    write_all(
        [
            *session.writes(*session.others),  # they lead the next command to the journal
            journal.as_write(config.parent),
            *session.writes(session.main),
            *([write_like(config, saved, old)] if saved else []),
            Write(config, new),  # last: whenever it is new, its backup and the record exist
        ]
    )
    discard(journal_path(config.parent))
    with suppress(AccessError):
        if entry in load(here()).applies:
            return saved
    session.warn(
        "the current folder's record could not be written, so restore needs the config's path"
    )
    return saved


def _forget_undone_applies(config: Path, content: bytes, session: Session) -> None:
    """An apply that left no trace on the config would cost a backup and a restore of its own."""
    applies = session.main.applies_to(config)
    while applies and applies[-1].before_sha256 == digest(content):
        discard_spare_backup(backup_path(config, applies.pop().backup), config, session.warn)
        session.main.forget_applies(config, keep=len(applies))
        write_all([session.main.as_write()])
        session.warn(
            f"an earlier apply to {shown(config)} was cut short or undone by hand; "
            "this one takes its place"
        )
