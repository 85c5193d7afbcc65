"""DPO, KTO and their kin: a policy's log-probabilities against a reference's."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

import torch

from gpufit.core.run import Run
from gpufit.core.workload import Workload
from gpufit.worker.techniques.losses import Batch, current_head, loss_of, without_labels


def add_reference(workload: Workload, run: Run) -> Workload:
    if run.preference is None:
        return workload
    policy, preference = workload.model, run.preference
    models = torch.nn.ModuleList([policy])
    if preference.reference == "copy":
        models.append(deepcopy(policy).requires_grad_(False))
    score = partial(_score, run)

    def loss(_: Any, batch: Batch) -> Any:
        outputs = score(policy, batch)
        if preference.reference:
            with torch.no_grad():  # while the policy's activations wait for backward
                score(models[-1], batch)
        return outputs

    sequences = 2 if preference.paired else 1
    return Workload(models, lambda samples: workload.batch(samples * sequences), loss)


def _score(run: Run, model: Any, batch: Batch) -> Any:
    # A chunked loss replaces the model's own, which preference training does not call.
    if current_head(run, model) not in ("model", "chunked-loss"):
        return loss_of(run, model, batch)
    labels = batch["labels"]
    logits = model(**without_labels(batch)).logits.float()
    chosen = logits[:, :-1].log_softmax(-1).gather(2, labels[:, 1:, None])
    return chosen.sum(), logits
