"""A CUDA device without data, inside the processes of the user's own command.

`device` is what torch sees, `watch` follows the training and stops it, and `libraries` adapts
whatever else would need a real GPU. Besides torch, only the standard library may be counted on.
"""
