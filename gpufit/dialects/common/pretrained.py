"""The part of a run that any config naming a Transformers model has in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from gpufit.config.dialect import Dialect
from gpufit.config.step import Notes
from gpufit.core.errors import EstimateError
from gpufit.core.run import Attention, Run, Task
from gpufit.models.card import ModelCard

GUESSED_LENGTH = 1024
USUAL_IMAGE_SIZE = 224


def card_of(config: Dialect) -> ModelCard:
    if config.source.card is None:
        raise config.source.card_error or EstimateError(
            "the file names no model", "For a traced answer, pass --set model=NAME_OR_FOLDER."
        )
    return config.source.card


def pretrained_run(config: Dialect, notes: Notes, task: Task | None, card: ModelCard) -> Run:
    """The model, its task and its inputs. `task` is what the file shows, if it does."""
    facts = config.source.hints.facts
    if "task" not in facts and task is None:
        notes.assumptions.append(
            f"The task is {card.task}, like the checkpoint's (--set task=TASK)."
        )
    if card.quantization:
        notes.doubts.append(f"The checkpoint's {card.quantization} quantization is not modelled.")
    if card.is_multimodal:
        notes.doubts.append("Images and audio are not modelled; only text was traced.")
    run = Run(
        card.source,
        facts.get("task") or task or card.task,
        config.micro_batch,
        config.accumulation,
        config.eval_batch if config.evaluates else None,
        layers=config.layers,
        checkpointing=config.checkpointing,
        loop=config.loop,
    )
    if run.task == "image-classification":
        size = config.count("image_size") or card.image_size
        if size is None:
            notes.assumptions.append(f"Images are {USUAL_IMAGE_SIZE} pixels (--set image_size=N).")
        return replace(run, image_size=size or USUAL_IMAGE_SIZE, padded=False)
    length = config.seq_len
    if length is None:
        length = min(card.max_length or GUESSED_LENGTH, GUESSED_LENGTH)
        notes.doubts.append(
            f"The file sets no sequence length, and {length} is a guess: pass --set seq_len=N."
        )
    if card.position_limit and length > card.position_limit:
        notes.warnings.append(
            f"{card.name} has {card.position_limit:,} positions, so a length of {length:,} fails "
            "unless the script lowers it."
        )
        length = card.position_limit
    is_uncapped = "seq_len" in facts and config.source.get(config.key("seq_len")) is None
    caution = " The file sets no such limit, so see that none is longer." * is_uncapped
    notes.assumptions.append(f"Every sample is {length:,} tokens long.{caution}")
    target = config.count("target_len") if run.task == "seq2seq" else None
    if run.task == "seq2seq" and target is None:
        notes.assumptions.append("Targets are as long as inputs (--set target_len=N).")
    return replace(run, seq_len=length, target_len=target)


def traced_attention(config: Dialect, stated: str | None, notes: Notes) -> Attention:
    """From a Transformers `attn_implementation`. A kernel on the hub is never fetched."""
    name = (stated or config.source.hints.facts.get("attention", "auto")).lower()
    known: dict[str, Attention] = {"auto": "auto", "eager": "eager", "sdpa": "sdpa"}
    if "flash" in name:
        return "flash"
    if name not in known:
        notes.doubts.append(f"{stated} attention is not modelled; SDPA was traced in its place.")
    return known.get(name, "auto")


def note_unmodelled(config: Dialect, features: Mapping[str, str], notes: Notes) -> None:
    """`features` maps the keys that switch on something which a trace leaves out to its name."""
    for key, feature in features.items():
        if config.source.is_on(key):
            notes.doubts.append(f"{feature} ({key}) is not modelled.")
