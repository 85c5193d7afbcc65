# A home-made config for the LSTM translator in workloads.py.
model:
  vocab_size: 32000
  hidden_size: 1024
  num_layers: 4
data:
  max_length: 128
train:
  batch_size: 256
  grad_accum_steps: 1
  use_amp: false
  lr: 1e-3
