"""The workload of a run, on the default device, for a trace or for a real trial."""

from __future__ import annotations

from gpufit.core.run import GenericTransformer, Run, UserModel
from gpufit.core.workload import Workload
from gpufit.worker.generic import generic_workload
from gpufit.worker.user import user_workload


def build_workload(run: Run) -> Workload:
    if isinstance(run.model, GenericTransformer):
        return generic_workload(run.model, run)
    if isinstance(run.model, UserModel):
        return user_workload(run.model, run)
    # Importing Transformers takes seconds, and it is optional.
    from gpufit.worker.hf import transformers_workload

    return transformers_workload(run.model, run)
