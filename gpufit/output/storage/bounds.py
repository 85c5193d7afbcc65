"""Keep a record that came with a downloaded project from reaching outside that project."""

from __future__ import annotations

from pathlib import Path

from gpufit.core.errors import GpufitError
from gpufit.output.storage.files import command, digest, explained, shown, through_links
from gpufit.output.storage.record import Record, load


def leads_out(config: Path) -> bool:
    """Whether it is a link to a file outside its own folder."""
    return _leaves(config, config.parent)


def trust_link(record: Record, config: Path) -> None:
    """Note that the user chose `config`, if it is a link that leads out of the record's folder."""
    if config.parent == record.folder and leads_out(config):
        record.links[config] = _stamp(config)


def check_config(record: Record, config: Path, name: str, force: bool) -> None:
    """For a config that the user did not name. `name` is the command's."""
    if leads_out(config) and record.links.get(config) != _stamp(config):
        raise GpufitError(
            f"this config is a link to {through_links(config)}, outside its folder",
            "If you mean that file to be written, name the config:",
            file=shown(config),
            choices=[command(name, config, *["--force"] * force)],
        )


def check_copy(config: Path, copy: Path) -> None:
    """For a copy that the user did not name. One in another folder has a record there too."""
    if not _leaves(copy, config.parent):
        return
    folder = through_links(copy.parent)
    known = any((entry.config, entry.copy) == (config, copy) for entry in load(folder).copies)
    if _leaves(copy, folder) or not known:
        raise GpufitError(
            f"this copy is outside the folder of {shown(config)}, and no record beside it knows it",
            "Run `gpufit optimize` again.",
            file=shown(through_links(copy)),
        )


def _leaves(path: Path, folder: Path) -> bool:
    return folder not in through_links(path).parents


def _stamp(link: Path) -> str:
    """Facts about the link that survive moving the project, and that no archive or clone sets."""
    target = through_links(link)
    with explained("read", link):
        own, far = link.lstat(), target.parent.stat()
    return digest(ascii((own.st_ino, own.st_ctime_ns, far.st_ino, target.name)).encode())
