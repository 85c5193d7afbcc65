"""The keys of a DeepSpeed 0.20 config, and those of earlier releases that real files still have."""

from gpufit.core.doubts import ACTIVATIONS
from gpufit.dialects.options.table import Options, Unmodelled

# Weights, gradients and activations are 16-bit, beside flat fp32 copies of the first two.
_HALF = Unmodelled("DeepSpeed's 16-bit training with fp32 master weights", "either", ACTIVATIONS)
_COMPRESSION = Unmodelled("Compression during training", "either")

OPTIONS = Options(
    modelled="""
        train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps optimizer.type
        optimizer.params.weight_decay
    """,
    # A block is here where one of its keys, a doubt below, switches all of it on.
    irrelevant="""
        optimizer scheduler gradient_clipping managed_gradient_accumulation steps_per_print
        dump_state log_level wall_clock_breakdown memory_breakdown timers flops_profiler
        comms_logger tensorboard wandb csv_monitor comet checkpoint datastates_ckpt aio
        dataloader_drop_last deterministic_mode disable_python_gc disable_allgather
        prescale_gradients gradient_predivide_factor gradient_allreduce_op communication_data_type
        seq_parallel_communication_data_type use_data_before_expert_parallelism sparse_gradients
        zero_allow_untested_optimizer zero_force_ds_cpu_optimizer data_types
        progressive_layer_drop curriculum_learning allgather_size model_info

        zero_optimization fp16 bf16 bfloat16 amp torch_autocast activation_checkpointing compile
        hybrid_engine autotuning data_efficiency tensor_parallel expert_parallel elasticity
    """,
    unmodelled={
        # On one GPU it shards nothing and adds its buckets, but it may offload.
        "zero_optimization.stage": Unmodelled("ZeRO", "either"),
        "fp16.enabled": _HALF,
        "bf16.enabled": _HALF,
        "bfloat16.enabled": _HALF,
        "amp.enabled": Unmodelled("Apex's mixed precision", "either", ACTIVATIONS),
        "torch_autocast.enabled": Unmodelled("DeepSpeed's autocast", "either", ACTIVATIONS),
        "optimizer.params.amsgrad": Unmodelled("AMSGrad's third moment", "adds"),
        "activation_checkpointing.cpu_checkpointing": Unmodelled(
            "Activation offloading", "saves", ACTIVATIONS
        ),
        "activation_checkpointing.contiguous_memory_optimization": Unmodelled(
            "A buffer for checkpoints", "adds"
        ),
        "compile.deepcompile": Unmodelled("DeepCompile", "either"),
        "hybrid_engine.enabled": Unmodelled("Generation by the hybrid engine", "adds"),
        "autotuning.enabled": Unmodelled("Autotuning", "either"),
        "elasticity.enabled": Unmodelled("An elastic batch size", "either"),
        "data_efficiency.enabled": Unmodelled("Curriculum learning", "either", ACTIVATIONS),
        "pipeline": Unmodelled("Pipeline parallelism", "either"),
        "tensor_parallel.autotp_size": Unmodelled("Tensor parallelism", "either", unless=(1,)),
        "expert_parallel.enabled": Unmodelled("Expert parallelism", "either"),
        "sequence_parallel_size": Unmodelled("Sequence parallelism", "either", unless=(1,)),
        "sparse_attention": Unmodelled("Sparse attention", "either", ACTIVATIONS),
        "quantization": _COMPRESSION,
        "weight_quantization": _COMPRESSION,
        "quantize_training": _COMPRESSION,
        "compression_training": _COMPRESSION,
    },
)
