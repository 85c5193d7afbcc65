"""Decide whether a copy may replace its config, and whether a link may be written through.

A record may come with a downloaded project, so it must not reach outside that project.
"""

from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.files import (
    command,
    digest,
    explained,
    file_digest,
    locate,
    read,
    real_path,
    shown,
)
from gpufit.output.storage.record import CopyEntry, Record, best_entry, load
from gpufit.output.storage.selection import Choice

_AGAIN = "Run `gpufit optimize` again"


def checked_contents(
    choice: Choice, record: Record, named: Path | None, force: bool
) -> tuple[bytes, bytes]:
    """Return the content of the config and of the copy, or raise if the apply is refused.

    `record` is the one beside the config, and `named` is the file that the user named.
    """
    config, copy = locate(choice.config), choice.copy
    old, new = read(config), read(copy)
    if new is None:
        raise GpufitError("this optimized copy no longer exists", f"{_AGAIN}.", file=shown(copy))
    if old is None:
        hint = f"Use {shown(copy)} as it is."
        raise GpufitError("this config no longer exists", hint, file=shown(config))
    entry = _own_entry(record, choice, old, new) if isinstance(choice, CopyEntry) else None
    if old == new:
        return old, new
    if named != config:
        check_link(record, config, "apply", force)
    if named != copy:
        _check_copy_outside(config, copy)
    if force:
        return old, new
    if entry is None:
        raise GpufitError(
            f"nothing shows that this config has not changed since {copy.name} was made",
            f"There is no record of that copy here. {_AGAIN}, or apply it anyway, with a backup:",
            file=shown(config),
            choices=[command("apply", config if _is_outside(config) else copy, "--force")],
        )
    _check_unchanged(entry, digest(old), digest(new), record)
    return old, new


def trust_link(record: Record, config: Path) -> None:
    """Note that the user chose `config`, if it is a link that leads out of the record's folder."""
    if config.parent == record.folder and _is_outside(config):
        record.links[config] = _link_identity(config)


def check_link(record: Record, config: Path, command_name: str, force: bool) -> None:
    """Refuse a config that the user did not name, if it is an unknown link out of its folder."""
    if _is_outside(config) and record.links.get(config) != _link_identity(config):
        flags = ["--force"] if force else []
        raise GpufitError(
            f"this config is a link to {real_path(config)}, outside its folder",
            "If you mean that file to be written, name the config:",
            file=shown(config),
            choices=[command(command_name, config, *flags)],
        )


def _is_outside(path: Path, folder: Path | None = None) -> bool:
    """Return whether the real file lies outside `folder`, which by default is the path's own."""
    return (folder or path.parent) not in real_path(path).parents


def _link_identity(link: Path) -> str:
    """Return a hash of facts that survive moving the project, and that no archive or clone sets."""
    target = real_path(link)
    with explained("read", link):
        own, far = link.lstat(), target.parent.stat()
    return digest(ascii((own.st_ino, own.st_ctime_ns, far.st_ino, target.name)).encode())


def _check_copy_outside(config: Path, copy: Path) -> None:
    """Refuse a copy in another folder, unless the record there knows it too."""
    if not _is_outside(copy, config.parent):
        return
    folder = real_path(copy.parent)
    known = any((entry.config, entry.copy) == (config, copy) for entry in load(folder).copies)
    if _is_outside(copy, folder) or not known:
        raise GpufitError(
            f"this copy is outside the folder of {shown(config)}, and no record beside it knows it",
            f"{_AGAIN}.",
            file=shown(real_path(copy)),
        )


def _own_entry(record: Record, choice: CopyEntry, old: bytes, new: bytes) -> CopyEntry:
    """Return the copy's entry in the config's own record, which alone can allow the apply."""
    config = locate(choice.config)
    entries = [e for e in record.copies if (e.config, e.copy) == (config, choice.copy)]
    if not any(entry.copy_sha256 == choice.copy_sha256 for entry in entries):
        message = f"the record beside this config does not know {shown(choice.copy)}"
        raise record.missing(message, "Run `gpufit optimize` on it again.", config)
    # One content can come from two versions of a config: an applied config gives itself again.
    exact = [e for e in entries if (e.config_sha256, e.copy_sha256) == (digest(old), digest(new))]
    return best_entry(exact or entries, digest(new))


def _check_unchanged(entry: CopyEntry, old_sha256: str, new_sha256: str, record: Record) -> None:
    if old_sha256 != entry.config_sha256:
        applied = any(done.after_sha256 == old_sha256 for done in record.applies_to(entry.config))
        advice = "Another copy was applied: run `gpufit restore` first" if applied else _AGAIN
        raise GpufitError(
            f"this config has changed since {entry.copy.name} was made from it",
            f"{advice}, or replace it anyway with --force.",
            file=shown(entry.config),
        )
    if new_sha256 != entry.copy_sha256:
        raise GpufitError(
            "this copy was edited since gpufit wrote it, so the verdict no longer covers it",
            "Check it with `gpufit estimate`, then apply it with --force.",
            file=shown(entry.copy),
        )
    for path, sha256 in entry.companions.items():
        if file_digest(path) != sha256:
            raise GpufitError(
                f"{entry.copy.name} needs this file, which is missing or has changed",
                f"{_AGAIN}, or apply anyway with --force.",
                file=shown(path),
            )
