loader:
  size: 64
grad_accum_steps: 1
use_amp: false
