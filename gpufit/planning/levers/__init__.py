"""The registry of levers. --keep, --allow, the help, the rules and the planner all go by it."""

from gpufit.planning.levers import (
    batch,
    checkpointing,
    chunked_loss,
    layers,
    lora,
    optimizer,
    precision,
    quantize,
    seq_len,
)
from gpufit.planning.levers.lever import Cut, Lever, Switch

# Within a tier, the milder come first.
LEVERS: tuple[Lever, ...] = (
    batch.LEVER,
    precision.LEVER,
    chunked_loss.LEVER,
    checkpointing.LEVER,
    optimizer.LEVER,
    lora.LEVER,
    quantize.LEVER,
    seq_len.LEVER,
    layers.LEVER,
)

SWITCHES = tuple(lever for lever in LEVERS if isinstance(lever, Switch))
HARMLESS = tuple(switch for switch in SWITCHES if not switch.needs_allow)
OPT_IN = tuple(switch for switch in SWITCHES if switch.needs_allow)
CUTS = tuple(lever for lever in LEVERS if isinstance(lever, Cut))
