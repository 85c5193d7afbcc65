"""The arguments of Lightning 2.6's Trainer, and those of 1.x that real files still have."""

from gpufit.dialects.options.table import Options, Unmodelled, under

OPTIONS = Options(
    # Strategies, callbacks and plugins are classes, which the dialect knows by name.
    modelled=under(
        "trainer",
        """
        accumulate_grad_batches precision devices gpus num_nodes gradient_clip_val
        limit_val_batches strategy callbacks plugins stochastic_weight_avg
    """,
    ),
    irrelevant=under(
        "trainer",
        """
        _target_ accelerator logger fast_dev_run max_epochs min_epochs max_steps min_steps max_time
        limit_train_batches limit_test_batches limit_predict_batches overfit_batches
        val_check_interval check_val_every_n_epoch num_sanity_val_steps log_every_n_steps
        enable_checkpointing enable_progress_bar enable_model_summary gradient_clip_algorithm
        deterministic benchmark inference_mode use_distributed_sampler profiler detect_anomaly
        barebones sync_batchnorm reload_dataloaders_every_n_epochs default_root_dir
        enable_autolog_hparams model_registry

        resume_from_checkpoint replace_sampler_ddp checkpoint_callback progress_bar_refresh_rate
        weights_summary weights_save_path auto_select_gpus auto_lr_find track_grad_norm
        move_metrics_to_cpu multiple_trainloader_mode num_processes tpu_cores ipus amp_level
    """,
    ),
    unmodelled={
        "trainer.amp_backend": Unmodelled("Apex's mixed precision", "either", unless=("native",)),
        "trainer.auto_scale_batch_size": Unmodelled("The batch size finder", "either"),
    },
)
