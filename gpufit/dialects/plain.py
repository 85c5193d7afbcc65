"""A transformer trained from scratch, set up by TRANSFORMER_CONFIG and OPTIMIZATION blocks."""

from __future__ import annotations

from dataclasses import replace

from gpufit.config.dialect import Capability, Dialect
from gpufit.config.source import Source
from gpufit.config.step import Notes, Step
from gpufit.core.run import Run
from gpufit.dialects.common.stand_in import generic_run
from gpufit.documents import KeyPath, dotted


def _anywhere(names: str) -> list[str]:
    blocks = ("TRANSFORMER_CONFIG.", "OPTIMIZATION.", "TRAINING_CONFIG.", "TRAINING.", "")
    return [block + name for block in blocks for name in names.split()]


class Plain(Dialect):
    name = "plain"
    keys = {
        "micro_batch": ["TRANSFORMER_CONFIG.BATCH_SIZE"],
        "seq_len": ["TRANSFORMER_CONFIG.MAX_SEQ_LENGTH"],
        "layers": ["TRANSFORMER_CONFIG.NUM_LAYERS"],
        "checkpointing": ["OPTIMIZATION.USE_GRADIENT_CHECKPOINTING"],
        "precision": ["OPTIMIZATION.USE_MIXED_PRECISION"],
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
        "ffn_size": _anywhere(
            "D_FF FF_DIM FFN_DIM DIM_FEEDFORWARD FEEDFORWARD_DIM INTERMEDIATE_SIZE"
        ),
        "vocab_size": _anywhere("VOCAB_SIZE VOCABULARY_SIZE"),
    }
    addable = {
        "checkpointing": "OPTIMIZATION.USE_GRADIENT_CHECKPOINTING",
        "precision": "OPTIMIZATION.USE_MIXED_PRECISION",
    }
    cuts_by_rule = True

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.has("TRANSFORMER_CONFIG")

    @property
    def from_scratch(self) -> bool:
        return True

    def describe(self, notes: Notes, capability: Capability) -> Run:
        return generic_run(self, notes)

    def new_key(self, setting: str) -> KeyPath | None:
        if setting in self.addable and not isinstance(self.source.get("OPTIMIZATION", {}), dict):
            raise self.source.wrong("OPTIMIZATION", "a block of settings")
        return super().new_key(setting)

    def completed(self, step: Step) -> Step:
        added = [
            f"{dotted(key)} is new in this file: it does nothing unless your script reads it."
            for key in step.edits
            if not self.source.has(key)
        ]
        return replace(step, warnings=(*step.warnings, *added))
