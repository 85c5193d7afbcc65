"""The lengths of the samples in a local dataset, in tokens."""
