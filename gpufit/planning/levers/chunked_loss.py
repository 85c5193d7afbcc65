from gpufit.planning.levers.lever import Switch

LEVER = Switch(
    name="chunked-loss",
    tier=1,
    affects="speed",
    summary="a loss that keeps fewer logits",
    reason="keeps no logits",
)
