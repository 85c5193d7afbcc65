"""One module a framework: from a config to a run, and from a lever to edits."""

from __future__ import annotations

from gpufit.dialects.base import Dialect
from gpufit.dialects.hints import SETTINGS, check_name
from gpufit.dialects.plain import Plain
from gpufit.dialects.source import Source
from gpufit.dialects.transformers import Transformers
from gpufit.documents import dotted

# The first to recognise a file reads it, so the more particular come first.
DIALECTS: tuple[type[Dialect], ...] = (Plain, Transformers)


def read_config(source: Source) -> Dialect:
    for setting, key in source.hints.keys.items():
        if not source.has(key):
            message = f"--key {setting}={dotted(key)} names a key that the file does not have"
            raise source.error(None, message, "Check its spelling and letter case.")
    config = _dialect_of(source)(source)
    for setting in SETTINGS:  # a value of the wrong type is reported before any work is done
        getattr(config, setting)
    return config


def _dialect_of(source: Source) -> type[Dialect]:
    by_name = {dialect.name: dialect for dialect in DIALECTS}
    if source.hints.dialect:
        check_name(source.hints.dialect, by_name, "--dialect")
        return by_name[source.hints.dialect]
    for dialect in DIALECTS:
        if dialect.recognises(source):
            return dialect
    raise source.error(
        None,
        "no training batch size was found in this file",
        "Name its key with --dialect transformers --key micro_batch=dotted.path.",
    )
