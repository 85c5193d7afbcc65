"""Between the names of precisions and the dtypes of a run."""

from __future__ import annotations

from gpufit.core.run import DTYPE_NAMES, Dtype
from gpufit.dialects.dialect import Setup

# Lightning's names, which LitGPT and NeMo share. The bare ones mean mixed.
LIGHTNING_PRECISIONS = {
    **dict.fromkeys(["32", "32-true"], "fp32"),
    **dict.fromkeys(["16", "16-mixed"], "amp-fp16"),
    **dict.fromkeys(["bf16", "bf16-mixed"], "amp-bf16"),
    "16-true": "pure-fp16",
    "bf16-true": "pure-bf16",
}


def dtypes(setup: Setup, precision: str | None = None) -> tuple[Dtype, Dtype | None]:
    """The weights' and the autocast's."""
    kind, _, name = (precision or setup.settings.precision or "fp32").rpartition("-")
    weights = name if kind == "pure" else setup.config.hints.facts.get("dtype", "fp32")
    return DTYPE_NAMES[weights], DTYPE_NAMES[name] if kind == "amp" else None
