"""The device that torch sees: plain CUDA tensors whose data pointers are made up."""
