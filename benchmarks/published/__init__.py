"""Training runs that others measured on real GPUs, as runs that gpufit can trace."""
