"""Keys that belong to the user's script: named as unread, and doubted if they suggest memory."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from gpufit.config.config import Config
from gpufit.core.doubts import ACTIVATIONS, EVERYTHING, TRAINING_STATE, Direction, Notes, Parts
from gpufit.documents import KeyPath, dotted

# Whole words of a key's name, or pairs of them, and what such a key could do to memory.
_Signs = list[tuple[str, Direction, Parts]]
# Even a coefficient of one of these, such as ema_decay, shows that it is there.
_MORE_MODELS_OR_PASSES: _Signs = [
    (
        """teacher distill distil distillation kd ema swa discriminator critic adversarial rdrop
        beams beam rollout rollouts generations vllm new_tokens ref_model reward_model
        ensemble use_sam awp fgm return_sequences virtual_tokens memory_bank
        gradient_penalty""",
        "adds",
        EVERYTHING,
    )
]
_ABOUT_THE_LOOP: _Signs = [
    (
        "deepspeed fsdp offload offloading unsloth galore fp8 amp autocast precision",
        "either",
        EVERYTHING,
    ),
    ("optimizer optim", "either", TRAINING_STATE),
    ("compile compiled", "either", ACTIVATIONS),
]
# A workload's function gets the config, and builds the model and the batch by such keys.
_ABOUT_THE_MODEL: _Signs = [
    (
        """lora qlora dora peft adapter adapters quantize quantized quantization quant bits 4bit
        8bit int4 int8 bnb dtype bf16 fp16 fp32 layers hidden depth width heads experts vocab
        n_layer nlayers n_embd d_model intermediate_size""",
        "either",
        EVERYTHING,
    ),
    ("freeze frozen unfreeze trainable", "either", TRAINING_STATE),
    (
        """batch bs bsz length len seq maxlen seqlen resolution pixels frames negatives candidates
        choices passages checkpointing grad_ckpt recompute flash attn attention liger block_size
        chunk_size context_size image_size img_size crop_size max_tokens attentions group_size
        views crops n_docs""",
        "either",
        ACTIVATIONS,
    ),
]
# With one of these words a key is about data on the host or a log, whatever else it says.
_OFF_THE_GPU = """column columns field preprocessing preprocess map workers min log logging wandb
save hop win forcing""".split()
_ABOUT_ORDER = "batch_first drop_last_batch shuffle_batch group_by_length sort_by_length".split()
# A key that ends in one of these holds a coefficient, or belongs to a schedule.
_COEFFICIENTS = """lr rate decay warmup alpha beta dropout temperature weight penalty threshold seed
eps steps epochs interval prob probability""".split()
# As in scorer_model_path, unless the words before `model` only say where the one model is.
_NAMES_A_MODEL = re.compile(r"(.+)_model(_name)?(_or_path|_path|_id)?")
_SAME_MODEL = "base pretrained pre trained hf hub best output export init load resume".split()
# As in `backend: fsdp`, where the value names the engine.
_CHOICES = "backend strategy engine type mode name".split()
_ENGINES = {"deepspeed", "fsdp", "fsdp2", "zero1", "zero2", "zero3", "megatron", "unsloth"}
_MOST_NAMED = 8


def note_unread(
    config: Config, keys: Iterable[KeyPath], notes: Notes, known: Collection[KeyPath] = ()
) -> None:
    """`keys` are no options of the framework, and may be blocks. `known` ones are read anyway."""
    by_workload = config.hints.workload is not None
    signs = _ABOUT_THE_LOOP if by_workload else _ABOUT_THE_LOOP + _ABOUT_THE_MODEL
    quiet: dict[str, None] = {}
    for key in keys:
        for leaf in _values_in(config, key):
            if leaf in known or not config.is_on(leaf) or config.is_for_others(leaf):
                continue
            if effect := _effect(config, leaf, signs):
                message = f"gpufit does not read {dotted(leaf)}, whose name suggests that it "
                notes.doubt(f"{message}changes memory.", *effect)
            else:
                quiet[dotted(key)] = None
    if quiet and not by_workload:
        names, more = list(quiet)[:_MOST_NAMED], len(quiet) - _MOST_NAMED
        listed = ", ".join(names) + (f" and {more} more" if more > 0 else "")
        notes.assumptions.append(f"These keys are not read, and taken to cost no memory: {listed}.")


def words_in(name: object) -> list[str]:
    """Returns the words of a name in snake_case, kebab-case or CamelCase, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", str(name))
    return re.findall(r"[a-z0-9]+", spaced.lower())


def _values_in(config: Config, key: KeyPath) -> Iterator[KeyPath]:
    """Yields the keys that hold values. A block that says `enabled: false` has none."""
    block = config.get(key)
    if not isinstance(block, dict):
        yield key
    elif config.origin(key) == key and block.get("enabled", block.get("enable")) is not False:
        for name in block:
            yield from _values_in(config, (*key, name))


def _effect(config: Config, key: KeyPath, signs: _Signs) -> tuple[Direction, Parts] | None:
    names = [words_in(name) for name in key]
    if not names[-1] or set(names[-1]).intersection(_OFF_THE_GPU):
        return None
    if "_".join(names[-1]) in _ABOUT_ORDER:
        return None
    model = _NAMES_A_MODEL.fullmatch("_".join(names[-1]))
    if (
        model
        and isinstance(config.get(key), str)
        and set(model[1].split("_")).isdisjoint(_SAME_MODEL)
    ):
        return "adds", EVERYTHING
    if set(words_in(config.get(key))[:1]) & _ENGINES and names[-1][-1] in _CHOICES:
        return "either", EVERYTHING
    pairs = {"_".join(pair) for words in names for pair in pairwise(words)}
    terms = {term for term in pairs.union(*names) if not _is_switched_off(config, key[:-1], term)}
    signs = _MORE_MODELS_OR_PASSES + ([] if names[-1][-1] in _COEFFICIENTS else signs)
    found = [(way, parts) for sign, way, parts in signs if terms.intersection(sign.split())]
    return found[0] if found else None


def _is_switched_off(config: Config, block: KeyPath, feature: str) -> bool:
    switches = (feature, f"use_{feature}", f"enable_{feature}", f"do_{feature}")
    return any(config.get((*block, switch)) is False for switch in switches)
