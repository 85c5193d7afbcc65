"""Give a Setup the real lengths of its samples, where its data can be read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpufit.dialects.dialect import Setup
from gpufit.dialects.samples.common import folders
from gpufit.lengths.result import UnknownLengthsError


def with_lengths(
    setup: Setup, models_dir: Path | None, progress: Callable[[str], None] | None, may_cut: bool
) -> Setup:
    """Returns the Setup with its lengths, or with the reason why they are unknown.

    Where rows are filled, the lengths tell only what a cut would lose.
    """
    config, settings = setup.config, setup.settings
    is_given = "seq_len" in config.hints.facts or config.hints.by_buckets
    could_lose = may_cut and settings.rows.excess != "split"
    if config.card is None or is_given or (settings.rows.filled and not could_lose):
        return setup
    from gpufit.lengths.scan import scan  # slow to import
    from gpufit.lengths.tokenizer import Tokenizer

    try:
        data = setup.dialect.data(config)
        if not data.sources:
            return setup
        name = data.tokenizer or settings.model or config.card.name
        tokenizer = partial(Tokenizer.find, name, config.document.path.parent, models_dir)
        lengths = scan(data.sources, folders(config), tokenizer, settings.seq_len, progress)
        config = replace(config, lengths=lengths)
    except OSError as error:
        config = replace(
            config, lengths_error=UnknownLengthsError(f"a file cannot be read ({error})")
        )
    except UnknownLengthsError as error:
        config = replace(config, lengths_error=error)
    return Setup(config, setup.dialect)
