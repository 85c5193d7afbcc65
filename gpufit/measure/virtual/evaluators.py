"""The virtual evaluators of one config and its command, which share a sandbox."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpufit.config.config import Config
from gpufit.core.redaction import secrets_in
from gpufit.devices import Target
from gpufit.measure.command import split_command
from gpufit.measure.options import VirtualOptions
from gpufit.measure.virtual.evaluator import VirtualEvaluator
from gpufit.measure.virtual.history import History
from gpufit.measure.virtual.launcher import launching
from gpufit.measure.virtual.program import Program, words_for
from gpufit.measure.virtual.runner import VirtualRunner


@contextmanager
def virtual_evaluators(
    config: Config, run: str | Sequence[str] | None, targets: list[Target], options: VirtualOptions
) -> Iterator[list[VirtualEvaluator]]:
    """Yields one for each target. Nothing is started until one of them is asked.

    With no `run`, the input itself is run.
    """
    secrets = list(secrets_in(config.data))
    words = words_for(config.document) if run is None else split_command(run, virtual=True)
    with launching(Program(words, options, is_the_input=run is None)) as launcher:
        yield [
            VirtualEvaluator(History(VirtualRunner(launcher, target, secrets), config))
            for target in targets
        ]
