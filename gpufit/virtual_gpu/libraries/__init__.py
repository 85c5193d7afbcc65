"""Adapt the libraries that would read a tensor's data, call CUDA themselves, or fetch weights."""

# Once the program has imported the module on the left, the function on the right is called with
# it. The function is named by its module in this package, which is imported only then.
ADAPTERS: list[tuple[str, str]] = [
    ("torch", "distributed:adapt"),
    ("torch", "launchers:adapt_spawn"),
    ("torch.distributed.launcher.api", "launchers:adapt_elastic"),
    ("transformers.trainer_callback", "trainers:adapt_transformers"),
    ("transformers.generation.utils", "generation:adapt"),
    ("lightning.pytorch.loops.training_epoch_loop", "trainers:adapt_lightning"),
    ("pytorch_lightning.loops.training_epoch_loop", "trainers:adapt_lightning"),
    ("lightning.pytorch.callbacks", "trainers:adapt_lightning_tuner"),
    ("pytorch_lightning.callbacks", "trainers:adapt_lightning_tuner"),
    ("bitsandbytes.cextension", "bitsandbytes:adapt_library"),
    ("bitsandbytes.functional", "bitsandbytes:adapt_paging"),
    ("triton", "native_kernels:adapt_triton"),
    ("flash_attn.flash_attn_interface", "native_kernels:adapt_flash_attention"),
]
