"""What the preference methods keep in memory."""

from __future__ import annotations

from dataclasses import replace

from gpufit.core.run import Preference, Scoring

KTO_REASON = "KTO estimates its KL term within each micro-batch"

_PAIRED = ("dpo", "ipo", "orpo", "simpo", "cpo", "rm", "reward")
_UNPAIRED = ("kto", "grpo", "gdpo", "ppo")
_REFERENCE_FREE = ("orpo", "simpo", "cpo", "rm", "reward")
_WITH_DROPOUT = ("rm", "grpo", "gdpo", "ppo")
_KTO_SCORINGS: dict[Scoring, Scoring] = {"trl": "trl-kto", "llamafactory": "llamafactory-kto"}
# These losses of DPO sort or average the samples of each micro-batch.
_COMPARING_LOSSES = ("aot", "aot_pair", "aot_unpaired", "kto_pair")


def loss_reason(losses: tuple[str, ...]) -> str | None:
    """Returns why accumulation cannot make up for a smaller batch with these losses, if so."""
    name = next((name for name in losses if name in _COMPARING_LOSSES), None)
    return name and f"the {name} loss compares the samples of each micro-batch"


def of(
    method: str, uses_adapters: bool, has_reference: bool = True, scoring: Scoring = "trl"
) -> Preference | None:
    if method not in _PAIRED + _UNPAIRED:
        return None
    if method == "kto":
        scoring = _KTO_SCORINGS[scoring]
    keeps_dropout = method in _WITH_DROPOUT or scoring == "torchtune"
    preference = Preference(method in _PAIRED, None, scoring, keeps_dropout)
    if method in _REFERENCE_FREE or not has_reference:
        return preference
    return replace(preference, reference="same" if uses_adapters else "copy")
