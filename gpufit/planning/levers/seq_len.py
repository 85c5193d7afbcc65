from gpufit.dialects.dialect import Offer
from gpufit.planning.levers.lever import Cut

LEVER = Cut(
    name="seq-len",
    tier=3,
    affects="experiment",
    summary="the longest length that fits, in steps of 64, down to 128",
    reason="shorter samples",
    warning="Samples over {} long are now cut or dropped, and may lose their labels.",
    usual_offer=lambda setup, length: Offer({setup.keys.slot("seq_len"): length}),
    size=lambda setup: setup.settings.seq_len if setup.keys.slot("seq_len") else None,
    floor=lambda rules: rules.seq_len_floor,
    by_rules=lambda rules: rules.max_seq_len,
    stride=64,  # keeps tensor cores and attention tiles full
)
