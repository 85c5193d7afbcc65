# What the script behind a measurement did, beyond the columns of its row. Model-labelled, from the
# scripts and from the rows' notes. Nothing here is a size or a factor.
#
# Every entry that matches a row applies, on top of those before it. `when` compares columns of the
# row, and `says` looks for a phrase in its notes and assumptions. The other keys are the fields of
# gpufit.core.run.Loop, and those of `Habits` in habits.py.

# The default: a hand-written loop over unpadded batches, with the libraries' own defaults.
- {zero_grad: before-forward, outputs_until: next-forward, clips: false, use_cache: true}

# Frameworks
- when: {framework: hf-trainer}
  zero_grad: after-step
  outputs_until: backward
  clips: true
  prefetches: true
  upcasts_outputs: true
  spares_embeddings: true
- when: {framework: litgpt}
  code: litgpt
  zero_grad: after-step
  use_cache: false
  evaluates: true
  adapters_as_weights: true
- when: {framework: torchtune}
  code: torchtune
  zero_grad: after-step
  outputs_until: backward
  use_cache: false
  adapters_as_weights: true

# Sources
- when: {source_repo: Anassbzdd/fitcheck, script: scripts/measure.py}
  outputs_until: step-end
  use_cache: false
- when: {source_repo: DaoyuanLi2816/can-i-finetune-this}
  zero_grad: after-step
- when: {source_repo: highwaterlabs/torch-preflight}
  outputs_until: step-end
- when: {source_repo: huggingface/peft}
  clips: true
  padded: true
- when: {source_repo: huggingface/transformers}  # the Trainer of January 2022, on torch 1.10
  zero_grad: in-place
  prefetches: false
  old_softmax: true
- when: {source_repo: itu-rad/GPUMemNet}
  zero_grad: before-backward
- when: {source_repo: rasbt/LLMs-from-scratch}
  outputs_until: backward
- when: {source_repo: rasbt/pytorch-memory-optim}
  zero_grad: after-step
  evaluates: true
  old_adam: true
- when: {source_repo: Stone-ResearchLife/xMem}
  zero_grad: before-backward
  padded: true

# What a source's notes say of some of its runs
- {says: zero_grad sits between forward and backward, zero_grad: before-backward}
- {says: freed before the next forward, outputs_until: step-end}
- {says: stay referenced during the next forward, outputs_until: next-forward}
- {says: use_cache off, use_cache: false}
- {says: SDPA pinned to the memory-efficient kernel, efficient_attention: true}
- {says: leaves after its k-bit preparation, upcasts: true}
- {says: Hand-written LayerNorm, plain_layers: true}
