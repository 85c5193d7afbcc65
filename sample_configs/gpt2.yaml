# Fine-tune GPT-2 with Transformers' run_clm.py. Written for a 40 GB card.
model_name_or_path: openai-community/gpt2
dataset_name: wikitext
dataset_config_name: wikitext-2-raw-v1
block_size: 1024

output_dir: runs/gpt2
do_train: true
per_device_train_batch_size: 32
learning_rate: 5.0e-5  # tuned for an effective batch of 32
num_train_epochs: 3

eval_strategy: epoch
per_device_eval_batch_size: 32
