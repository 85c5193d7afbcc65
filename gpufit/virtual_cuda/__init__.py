"""Make torch's meta device choose kernels as a CUDA GPU does, and record what it allocates.

This package patches torch, so it runs only in a child process. It knows no model or training loop.
"""
