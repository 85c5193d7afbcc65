"""Training runs that others measured on real GPUs, put to gpufit as a user would put them."""
