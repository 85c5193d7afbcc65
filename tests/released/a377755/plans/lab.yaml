version: 1
name: lab-2060
label: Lab RTX 2060
total_mib: 12288
capability: "7.5"
usable_mib: 11800
context_mib: 250
rules:
  batch_factor: 0.25
  min_batch: 1
  checkpointing: true
  mixed_precision: false
  max_seq_len: 512
  max_layers: null
  seq_len_floor: 256
  layers_floor: 4
