"""Scripts that use the Trainer of Transformers or TRL, read as the keys of those dialects."""
