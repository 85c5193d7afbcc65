# Written for a large card.
model_name_or_path: lab/model
per_device_train_batch_size: 32  # tuned
gradient_accumulation_steps: 1
max_seq_length: 1024
gradient_checkpointing: true
fp16: true
