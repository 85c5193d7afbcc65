"""DPO, KTO and their kin: a policy's log-probabilities against a reference's."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch

from gpufit.core.run import Run
from gpufit.core.workload import Workload
from gpufit.worker.techniques.losses import head_loss


def add_reference(workload: Workload, run: Run) -> Workload:
    if run.preference is None:
        return workload
    policy, preference = workload.model, run.preference
    models = torch.nn.ModuleList([policy])
    if preference.reference == "copy":
        models.append(deepcopy(policy).requires_grad_(False))
    score: Callable[[Any, Any], Any] = (
        _score if run.head == "model" else partial(head_loss, run.head)
    )

    def loss(_: Any, batch: dict[str, torch.Tensor]) -> Any:
        outputs = score(policy, batch)
        if preference.reference:
            with torch.no_grad():  # while the policy's activations wait for backward
                score(models[-1], batch)
        return outputs

    sequences = 2 if preference.paired else 1
    return Workload(models, lambda samples: workload.batch(samples * sequences), loss)


def _score(model: Any, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = dict(batch)
    labels = inputs.pop("labels")
    logits = model(**inputs).logits.float()
    chosen = logits[:, :-1].log_softmax(-1).gather(2, labels[:, 1:, None])
    return chosen.sum(), logits
