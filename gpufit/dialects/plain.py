"""A transformer trained from scratch, set up by TRANSFORMER_CONFIG and OPTIMIZATION blocks."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.config import Config
from gpufit.config.keys import Keys, Place, addable, existing
from gpufit.config.rows import Rows
from gpufit.config.settings import Settings, usual_settings
from gpufit.core.doubts import Doubt
from gpufit.dialects.common.script_keys import note_script_keys
from gpufit.dialects.common.stand_in import generic_run
from gpufit.dialects.dialect import Dialect, Offer, Setup
from gpufit.documents import dotted


def _anywhere(names: str) -> Place:
    blocks = ("TRANSFORMER_CONFIG.", "OPTIMIZATION.", "TRAINING_CONFIG.", "TRAINING.", "")
    return existing(*[block + name for block in blocks for name in names.split()])


KEYS = {
    "micro_batch": existing("TRANSFORMER_CONFIG.BATCH_SIZE"),
    "seq_len": existing("TRANSFORMER_CONFIG.MAX_SEQ_LENGTH"),
    "layers": existing("TRANSFORMER_CONFIG.NUM_LAYERS"),
    "checkpointing": addable("OPTIMIZATION.USE_GRADIENT_CHECKPOINTING"),
    "precision": addable("OPTIMIZATION.USE_MIXED_PRECISION"),
    "accumulation": _anywhere(
        "GRADIENT_ACCUMULATION_STEPS GRAD_ACCUMULATION_STEPS GRAD_ACCUM_STEPS "
        "ACCUMULATION_STEPS GRADIENT_ACCUMULATION"
    ),
    "eval_batch": _anywhere("EVAL_BATCH_SIZE VAL_BATCH_SIZE VALIDATION_BATCH_SIZE"),
    "optimizer": _anywhere("OPTIMIZER"),
    "hidden_size": _anywhere(
        "D_MODEL HIDDEN_SIZE MODEL_DIM EMBEDDING_DIM EMBED_DIM EMBEDDING_SIZE N_EMBD HIDDEN_DIM"
    ),
    "num_heads": _anywhere("NUM_HEADS N_HEADS N_HEAD NHEAD NUM_ATTENTION_HEADS"),
    "ffn_size": _anywhere("D_FF FF_DIM FFN_DIM DIM_FEEDFORWARD FEEDFORWARD_DIM INTERMEDIATE_SIZE"),
    "vocab_size": _anywhere("VOCAB_SIZE VOCABULARY_SIZE"),
}


def read(config: Config) -> Settings:
    keys = Keys.find(config, KEYS)
    precision = "amp-fp16" if config.flag(keys.of("precision")) else "fp32"
    rows = Rows("a model of this kind trains on rows of MAX_SEQ_LENGTH tokens")
    return replace(usual_settings(keys, precision), from_scratch=True, rows=rows)


def _switch(setup: Setup, setting: str, on: bool) -> Offer:
    config, slot = setup.config, setup.keys.slot(setting)
    if not slot or config.has(slot):
        return Offer({slot: on})
    if not isinstance(config.get("OPTIMIZATION", {}), dict):
        raise config.wrong("OPTIMIZATION", "a block of settings")
    message = f"{dotted(slot)} is new in this file: it does nothing unless your script reads it."
    return Offer({slot: on}, warnings=[message], doubts=[Doubt(message, "adds")])


DIALECT = Dialect(
    name="plain",
    detect=lambda config: config.has("TRANSFORMER_CONFIG"),
    read=read,
    describe=generic_run,
    doubts=note_script_keys,
    levers={
        "precision": lambda setup: _switch(setup, "precision", True),
        "checkpointing": lambda setup, on: _switch(setup, "checkpointing", on),
    },
    cuts_by_rule=True,
)
