"""NeMo 3.0's experiment manager and Lhotse data loader, beside Lightning's Trainer."""

from gpufit.dialects.options import lightning
from gpufit.dialects.options.table import Options, Unmodelled, under

# gpufit reads the batch. A workload's function applies the rest, as they set the longest sample.
_BATCH = """
    use_lhotse batch_size batch_duration batch_tokens bucket_batch_size bucketing_batch_size
    use_multimodal_sampling quadratic_duration quadratic_factor token_equivalent_duration
    bucket_duration_bins bucketing_2d_strict_mode max_duration max_tps max_tokens max_tpt
    measure_total_length sample_rate channel_selector truncate_duration pad_min_duration
    cut_into_windows_duration cut_text_into_windows_tokens concatenate_samples
    concatenate_duration_factor perturb_speed prompt_format
"""
_LOADING = """
    input_cfg manifest_filepath tarred_audio_filepaths cuts_path shar_path tarred_random_access
    skip_missing_manifest_entries use_bucketing num_buckets num_cuts_for_bins_estimate
    bucket_buffer_size concurrent_bucketing shuffle shuffle_buffer_size drop_last shard_seed seed
    max_open_streams cuda_expandable_segments reweight_temperature sampler_fusion sampler_weights
    pretokenize audio_locator_tag min_duration min_tps min_tokens min_tpt max_cer keep
    min_context_speaker_similarity num_workers pin_memory noise_path noise_snr noise_mix_prob
    concatenate_gap_seconds concatenate_merge_supervisions db_norm truncate_offset_type
    cut_into_windows_hop keep_excessive_supervisions rir_enabled rir_path rir_prob pad_direction
    lowpass_enabled lowpass_frequencies_interval lowpass_prob compression_enabled compression_prob
    compression_level_interval compression_codecs compression_codec_weights
    compression_enable_for_custom_fields clipping_enabled clipping_gain_db clipping_normalize
    clipping_oversampling clipping_prob_hard clipping_prob text_field lang_field metadata_only
    force_finite force_map_dataset force_iterable_dataset slice_length
"""
_LOGGING_AND_SAVING = """
    explicit_log_dir exp_dir name version use_datetime_version resume_if_exists resume_past_end
    resume_ignore_no_checkpoint resume_from_checkpoint create_tensorboard_logger
    summary_writer_kwargs create_wandb_logger wandb_logger_kwargs create_mlflow_logger
    mlflow_logger_kwargs create_dllogger_logger dllogger_logger_kwargs create_clearml_logger
    clearml_logger_kwargs create_neptune_logger neptune_logger_kwargs create_checkpoint_callback
    checkpoint_callback_params create_early_stopping_callback early_stopping_callback_params
    create_ipl_epoch_stopper_callback ipl_epoch_stopper_callback_params create_preemption_callback
    files_to_copy log_step_timing log_delta_step_timing step_timing_kwargs
    disable_validation_on_resume max_time_per_run seconds_to_sleep fault_tolerance
    create_straggler_detection_callback straggler_detection_params create_fault_tolerance_callback
    log_tflops_per_sec_per_gpu ema.decay ema.cpu_offload ema.validate_original_weights
    ema.every_n_steps
"""

OPTIONS = lightning.OPTIONS.extended(
    Options(
        modelled=under("model.train_ds", _BATCH) + "exp_manager.ema.enable",
        irrelevant=under("model.train_ds", _LOADING) + under("exp_manager", _LOGGING_AND_SAVING),
        unmodelled={
            "model.train_ds.multi_config": Unmodelled("A batch from several samplers", "adds"),
        },
    )
)
