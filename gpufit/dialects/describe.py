"""The run that a Setup starts, with all that is assumed or in doubt about it."""

from __future__ import annotations

from dataclasses import replace

from gpufit.core.doubts import Doubt, Notes
from gpufit.core.run import Run
from gpufit.core.text import sentence
from gpufit.core.versions import older_than
from gpufit.dialects.common.workload import workload_run
from gpufit.dialects.dialect import Setup
from gpufit.dialects.options.doubts import doubt_options
from gpufit.dialects.programs import with_program
from gpufit.dialects.stages import note_stages


def describe(setup: Setup) -> tuple[Run, Notes]:
    """Raises EstimateError if too little is known. Every evaluator gets its run from here."""
    notes, dialect, function = Notes(), setup.dialect, setup.config.hints.workload
    run = workload_run(setup, function, notes) if function else dialect.describe(setup, notes)
    dialect.doubts(setup, notes)
    doubt_options(setup, run, notes)
    note_stages(setup.config, notes)
    run = with_program(setup, run, notes)
    if run.quantization and older_than("bitsandbytes", 0, 43, 2):
        run = replace(run, quantization=replace(run.quantization, holds_inputs=True))
    return run, notes


def repair_doubts(setup: Setup) -> list[Doubt]:
    """A config that the GPU cannot start at all must not be called a fit."""
    return [
        Doubt(sentence(f"{step.reason}, so as it is the run fails or is very slow"), "adds")
        for step in setup.repairs()
    ]
