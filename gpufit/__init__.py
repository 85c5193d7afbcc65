"""Make a training config fit the GPU you have."""
