"""A config for the user's own command that leaves the user's runs alone."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from gpufit.config.config import Changes, Config, Edits
from gpufit.config.hints import key_path
from gpufit.config.links import Link
from gpufit.config.references import leaves
from gpufit.config.rewrite import copy_path, written_out
from gpufit.core.errors import GpufitError
from gpufit.dialects.dialect import Setup
from gpufit.documents import REMOVE, Document, KeyPath, Tagged, dotted
from gpufit.measure.copies import copy_of, files_to_copy, make_copies
from gpufit.measure.paths import WrittenPath, words_of, written_paths

_TRACKER = "(wandb|mlflow|comet|neptune|clearml|swanlab|trackio|aim|dvclive|tensorboard)"
# Keys that are emptied whatever they hold, and keys that are so only if they are flags.
_SWITCH = re.compile(
    r"(auto)?resume(fromcheckpoints?|from|ifexists|training)?|pushtohub|loadbestmodelatend"
    rf"|(use|enable)?{_TRACKER}|wandbproject|hubmodelid"
)
_FLAG = re.compile(
    rf"(create|logto|with){_TRACKER}(logger)?|{_TRACKER}(log|enabled?)|(upload|push).*"
)


@dataclass(frozen=True)
class Redirection:
    edits: Edits
    paths: dict[KeyPath, WrittenPath]  # those of the edits that need a stand-in
    files: list[Path]  # and the other files that need a copy
    has_output: bool  # whether any output goes to the trial's folder


def redirect(setup: Setup, folder: Path) -> Redirection:
    """Return the edits that send outputs into `folder`, and turn off resuming and uploads."""
    config, output = setup.config, folder / "output"
    given = setup.dialect.trial_overrides(setup, output)
    overrides = {key_path(key): value for key, value in given.items() if key is not None}
    switches = _switches_off(config)
    paths = {
        key: path
        for key, path in written_paths(config).items()
        if key not in overrides and key not in switches
    }
    # A path is replaced where it stands, since a key that it refers to may serve inputs too.
    places = {key: path.stand_in(folder / "files") for key, path in paths.items()}
    places |= {key: str(output) for key, value in overrides.items() if value == str(output)}
    others: Changes = {
        key: value for key, value in {**switches, **overrides}.items() if key not in places
    }
    edits = {**_inputs_under(config, list(places)), **places, **config.edits_for(others)}
    files = files_to_copy(config, settled={*edits, *overrides})
    edits |= {key: str(copy_of(file, folder / "copies")) for key, file in files.items()}
    edits = {key: value for key, value in edits.items() if _is_in_reach(config, key, value)}
    return Redirection(edits, paths, list(files.values()), bool(places))


def write_trial_config(setup: Setup, folder: Path) -> Path:
    """Return the path of the config, which is written into `folder` with all that it needs."""
    redirection = redirect(setup, folder)
    for key, path in redirection.paths.items():
        try:
            path.make_stand_in(folder / "files")
        except OSError as error:
            raise GpufitError(
                f"a trial may write to {dotted(key)}, and no stand-in for it can be made: {error}",
                "For the search, point that key at a copy, or set TMPDIR to a folder with room.",
            ) from None
    try:
        make_copies(redirection.files, folder / "copies")
    except OSError as error:
        raise GpufitError(
            f"the files that the config names cannot be copied for a trial: {error}",
            "Set TMPDIR to a folder with room.",
        ) from None

    def in_folder(link: Link, edited: Document) -> Link:
        if edited is link.document:
            return link
        path = copy_path(folder / edited.path.name, "trial")
        path.write_bytes(edited.raw)
        return replace(link, name=str(path), document=replace(edited, path=path))

    edits = {key: new for key, new in redirection.edits.items() if setup.config.can_write(key)}
    document = written_out(setup.config.edited(edits), in_folder).config.document
    written = folder / document.path.name
    written.write_bytes(document.movable_raw)
    return written


def _is_in_reach(config: Config, key: KeyPath, value: object) -> bool:
    """A file cannot override every value that it inherits. Such a path is left to the hook."""
    document, inner = config.home(key)
    if document.parsed.inherited_from(inner):
        try:
            document.edit({inner: value})
        except GpufitError:
            return False
    return True


def _switches_off(config: Config) -> Edits:
    changes: dict[KeyPath, object] = {}
    for key, _ in leaves(config.data):
        name = re.sub(r"[^a-z]", "", str(key[-1]).lower())
        name_in_block = "".join(words_of(key[:-1])) + name
        if not config.is_on(key):
            continue
        if config.is_flag(key):
            if _SWITCH.fullmatch(name) or _FLAG.fullmatch(name) or _FLAG.fullmatch(name_in_block):
                changes[key] = False
        elif _SWITCH.fullmatch(name) and key[0] != "defaults":
            changes[key] = _nothing_for(config, key)
    return changes


def _nothing_for(config: Config, key: KeyPath) -> object:
    """TOML has no null, and a flag would take `None` for a name."""
    document, inner = config.home(key)
    is_a_flag = config.program.words and document is config.document and document.line(inner)
    return REMOVE if is_a_flag else "" if document.path.suffix.lower() == ".toml" else None


def _inputs_under(config: Config, redirected: list[KeyPath]) -> Edits:
    """Return values such as `${work_dir}/data` written out, so that they are still found."""
    olds = {dotted(key): old for key in redirected if isinstance(old := config.get(key), str)}
    edits: dict[KeyPath, object] = {}
    for key, value in leaves(config.data):
        text = value.value if isinstance(value, Tagged) and value.tag == "!ref" else value
        if isinstance(text, str):
            pattern = r"<([\w.]+)>" if isinstance(value, Tagged) else r"\$\{([\w.]+)\}"
            path = re.sub(pattern, lambda found: olds.get(found[1], found[0]), text)
            if path != text and os.path.exists(path):  # noqa: PTH110
                edits[key] = path
    return edits
