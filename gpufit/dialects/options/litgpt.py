"""The arguments of LitGPT 0.5.13's pretraining and fine-tuning commands."""

from gpufit.dialects.options.table import Options, Unmodelled

_MORE_NORMS = Unmodelled("A further norm in each layer", "adds")

OPTIONS = Options(
    modelled="""
        checkpoint_dir model_name initial_checkpoint_dir resume precision quantize devices num_nodes
        lora_r lora_dropout lora_query lora_key lora_value lora_projection lora_mlp lora_head
        optimizer.class_path optimizer.init_args.fused optimizer.init_args.foreach
        optimizer.init_args.momentum optimizer.init_args.weight_decay
        train.global_batch_size train.micro_batch_size train.max_seq_length train.tie_embeddings
        model_config.block_size model_config.n_layer model_config.n_embd model_config.n_head
        model_config.head_size model_config.n_query_groups model_config.intermediate_size
        model_config.vocab_size model_config.padded_vocab_size model_config.padding_multiple
        model_config.mlp_class_name model_config.norm_class_name model_config.parallel_residual
    """,
    # The last lines hold what only tunes the experts or the window, which are doubts themselves.
    irrelevant="""
        out_dir tokenizer_dir access_token seed logger_name data optimizer lora_alpha
        log.project log.run log.group log.teamspace log.metadata log.log_model log.save_logs
        log.checkpoint_name
        train.save_interval train.log_interval train.lr_warmup_steps train.lr_warmup_fraction
        train.epochs train.max_tokens train.max_steps train.max_time train.max_norm train.min_lr
        eval.interval eval.max_iters eval.max_new_tokens eval.initial_validation
        eval.final_validation eval.evaluate_example
        model_config.name model_config.hf_config model_config.norm_eps model_config.norm_1
        model_config.norm_2 model_config.shared_attention_norm model_config.bias
        model_config.attn_bias model_config.lm_head_bias model_config.scale_embeddings
        model_config.attention_scores_scalar model_config.gelu_approximate model_config.rope_base
        model_config.rotary_percentage model_config.rope_condense_ratio model_config.rope_indices
        model_config.rope_adjustments model_config.rope_interleave model_config.rope_local_base_freq

        model_config.moe_intermediate_size model_config.n_shared_expert model_config.n_expert_groups
        model_config.n_topk_groups model_config.n_topk_scores_per_group model_config.norm_topk_prob
        model_config.n_expert_per_token model_config.first_k_dense_replace
        model_config.routed_scaling_factor model_config.sliding_window_indices
        model_config.norm_qk_type
    """,
    unmodelled={
        "optimizer.init_args.amsgrad": Unmodelled("AMSGrad's third moment", "adds"),
        "model_config.n_expert": Unmodelled("A mixture of experts", "either"),
        "model_config.latent_attention": Unmodelled("Latent attention", "either"),
        "model_config.sliding_window_size": Unmodelled("The mask of a sliding window", "adds"),
        "model_config.attention_logit_softcapping": Unmodelled("A cap on attention scores", "adds"),
        "model_config.final_logit_softcapping": Unmodelled("A cap on the logits", "adds"),
        "model_config.norm_qk": _MORE_NORMS,
        "model_config.post_attention_norm": _MORE_NORMS,
        "model_config.post_mlp_norm": _MORE_NORMS,
    },
)
