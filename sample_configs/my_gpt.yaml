# The settings of my_gpt.py. The model itself is in that script.
batch_size: 32
gradient_accumulation_steps: 1
eval_batch_size: 32
mixed_precision: false
gradient_checkpointing: false
seq_len: 512
num_layers: 12
learning_rate: 3.0e-4
epochs: 10
