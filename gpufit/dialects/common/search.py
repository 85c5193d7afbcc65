"""Find settings in a file of unknown layout, by the usual spellings of their names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from gpufit.config.config import Config
from gpufit.config.references import is_deferred, leaves
from gpufit.documents import KeyPath

# Names in lower case without separators. A setting's earlier patterns beat its later ones.
_BATCH = "(batch(sizes?|sz)?|bsz?)"
_EVAL = "(eval|evaluation|val|valid|validation|dev)"
# What may stand before "micro", as in ppo_micro_batch_size.
_TRAINS = (
    "(?!eval|val|dev(?!ice)|test|infer|gen|rollout|ref|logprob|forward|reward|max|min|n)[a-z]{0,12}"
)
_PATTERNS = {
    "micro_batch": [
        f"{_TRAINS}micro(train)?{_BATCH}(pergpu|perdevice)?|mbs",
        f"(per(device|gpu|replica)|device)(train)?{_BATCH}|(train)?{_BATCH}per(gpu|device)"
        "|(samples|imgs|images)pergpu",
        f"train(ing)?{_BATCH}|{_BATCH}train(ing)?",
        f"(mini|local)?{_BATCH}",
        "batch(bins|frames|tokens|duration)|maxtokens",
    ],
    "global_batch": [f"(global|total|effective)(train)?{_BATCH}|imsperbatch"],
    "eval_batch": [
        f"(per(device|gpu)|device)?({_EVAL}(micro)?{_BATCH}|{_BATCH}{_EVAL})",
        f"test{_BATCH}|{_BATCH}test",
    ],
    "accumulation": [
        "(n|num)?(grad|gradient|gradients)?(acc|accum|accumulate|accumulation)"
        "(grad|gradient|gradients)?(steps?|iters?|factor|batches|freq|count|every|n)"
        "|(grad|gradient)(acc|accum|accumulate|accumulation)|accum|accumulate|accumulation"
        "|batchmultiplier|updatefreq|gas|accumgrad|batchaccumulation(perreplica)?"
    ],
    "seq_len": [
        "(train)?(max)?(seq|sequence|context|ctx)(len|length)|nctx|cutofflen|modelmaxlength"
        "|tokenspersample|max(sample|total)(len|length)",
        "max(source|src|input|text|txt|token)?(len|length)|(source|src|input|text)(max)?(len|length)"
        "|(encoder|enc|source|src|input)(max)?seq(len|length)",
        "max(completion|response)length|n(um)?timesteps?|trainingsignallen|blocksize|seq|maxlabel(len|length)",
    ],
    "image_size": ["(train)?(img|image|input|crop)size|resolution"],
    "amp_dtype": ["(amp|autocast)dtype"],
    "layers": ["(n|num)(hidden)?layers?"],
    "vocab_size": ["vocab(ulary)?size|nvocab"],
    "num_heads": ["(n|num)(attention|attn)?heads?|attentionheads"],
    "ffn_size": ["dff|(ffn?|feedforward|mlp|intermediate)(hidden)?(dim|size)|dimfeedforward"],
    "checkpointing": [
        "(use|enable|vit)?(grad|gradient|activation)(checkpointing|checkpoint|ckpt)"
        "|checkpointactivations|recomputegrad"
    ],
    "precision": [
        "(use|enable)?(amp|fp16|bf16|mixedprecision|autocast)(run|training)?|precision",
        "(torch)?dtype",
    ],
    "optimizer": ["opt(imizer|im)?(name|type|class)?"],
    "model": ["(pretrained|base|hf)?model(id|nameorpath)|(pretrained|base|hf)model(name)?"],
}
LAUNCHER_PRECISION = ("--mixed_precision",)  # Accelerate's, which its scripts follow
_ANY_SETTING = "|".join(chain(*_PATTERNS.values()))
_SEPARATOR = re.compile(r"[^a-z0-9]")
_EVAL_WORDS = set("eval evaluate evaluation val valid validation dev".split())
_OTHER_WORDS = set("test testing predict inference infer sampling generation generate".split())
# Beside these, a plain `max_len` is that of generated text.
_DECODING = ("num_beams", "beam_size")
_TRAIN_WORDS = {"train", "training", "src", "source"}
_DATA_WORDS = set("data dataset datasets datamodule loader dataloader tokenizer metrics".split())
_DATA_WORDS |= set("preprocessing save export cache logging".split())
# Blocks that describe a small part of the model, or another model, and not the one that is trained.
_SIDE_WORDS = set("""head classifier projector projection probe adapter predictor teacher ema
discriminator critic reference quantization dropblock""".split())  # fmt: skip
# What a stand-in takes from a file besides its depth.
DIMENSIONS = ("vocab_size", "num_heads", "ffn_size")
# Misread, these make a run look smaller than it is. They count only in blocks about the run itself.
_EASILY_MISREAD = ("precision", "amp_dtype", "checkpointing", "optimizer", "layers", *DIMENSIONS)
_NAMES_THE_MODEL = re.compile(r"(model|net(work)?|arch(itecture)?)(name|type)?")
# The words of such blocks' names, and then those of blocks that only wrap others.
_RUN_WORDS = set(
    """model module net network arch architecture
    train training trainer fit finetune finetuning pretrain pretraining learner engine runner
    run experiment exp optimizer optim opt optimization optimisation solver system runtime hardware
    device compute environment env memory performance distributed fsdp amp mixed precision

    init args arguments kwargs params parameters hparams hyper hyperparams hyperparameters config
    configs configuration conf cfg options opts settings setup common general main base""".split()
)
# A part of the model has its dimensions, but may have a precision or an optimizer of its own.
_PART_WORDS = set("backbone encoder decoder transformer gpt lm".split())
_OPTIMIZER_BLOCK = re.compile(r"opt(imizer|im)?(config|cfg|args|kwargs|params)?")
_CLASS_KEYS = ("name", "type", "class", "classpath", "target", "component")
_OPTIMIZER_ARGUMENTS = re.compile(
    r"betas?\d?|eps(ilon)?|momentum|nesterov|amsgrad|fused|foreach|partial|sched(uler)?\w*"
    r"|\w*(clip|norm|epoch|step|cosine)\w*"
)
# The words for a float type. Any other is the type of something that is not computed with.
_FLOAT = re.compile(r"(torch\.)?(b?f(p|loat)?(16|32|64)|float|half|double|auto)", re.I)
_NUMBERS = (
    "micro_batch",
    "global_batch",
    "eval_batch",
    "accumulation",
    "seq_len",
    "layers",
    "image_size",
    *DIMENSIONS,
)


def words(key: KeyPath) -> set[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(map(str, key)))
    return set(re.findall(r"[a-z0-9]+", text.lower()))


@lru_cache(maxsize=1024)
def _uses(name: str | int) -> frozenset[str]:
    """The words of a block's name that say what its settings are for."""
    return frozenset(words((name,)) & (_EVAL_WORDS | _OTHER_WORDS | _TRAIN_WORDS))


def _plain(name: str | int) -> str:
    return _SEPARATOR.sub("", str(name).lower())


def is_for_training(key: KeyPath) -> bool:
    return not words(key) & (_EVAL_WORDS | _OTHER_WORDS)


def is_about_data(key: KeyPath) -> bool:
    return bool(words(key) & _DATA_WORDS)


def is_optimizer_argument(key: KeyPath) -> bool:
    """Returns whether a key is one of an optimizer's usual numbers, as `optim.betas` is."""
    names = [_plain(name) for name in key if isinstance(name, str)]
    in_block = any(map(_OPTIMIZER_BLOCK.fullmatch, names[:-1]))
    return in_block and bool(_OPTIMIZER_ARGUMENTS.fullmatch(names[-1]))


def dimension_named(key: KeyPath) -> str | None:
    """Returns the one of DIMENSIONS that a key's name stands for, wherever the key is."""
    return next((setting for setting in _ranks(str(key[-1])) if setting in DIMENSIONS), None)


def _is_about_the_run(config: Config, block: KeyPath, usual: set[str]) -> bool:
    """Returns whether a block is on, and is named by usual words alone or as in MODEL: TCN."""
    if config.get((*block, "enabled"), config.get((*block, "enable"))) is False:
        return False
    if isinstance(block[-1], int) or words(block[-1:]) <= usual:
        return True
    return any(
        isinstance(value, str) and value.lower() == str(block[-1]).lower()
        for name, value in config.data.items()
        if _NAMES_THE_MODEL.fullmatch(_plain(name))
    )


def _describes_the_run(config: Config, setting: str, rank: int, named: KeyPath) -> bool:
    """Returns whether the blocks around a key leave it the meaning that its name suggests."""
    if setting in ("micro_batch", "global_batch", "eval_batch", "accumulation"):
        return True
    if setting in _EASILY_MISREAD:
        usual = _RUN_WORDS | _PART_WORDS if setting in _NUMBERS else _RUN_WORDS
        return all(_is_about_the_run(config, named[:end], usual) for end in range(1, len(named)))
    blocks = words(named[:-1])
    if setting in ("seq_len", "image_size"):  # `block_size` and the like mean other things too
        return not (rank and blocks & _SIDE_WORDS)
    return not blocks & (_SIDE_WORDS | _DATA_WORDS)


def _ranks(name: str) -> dict[str, int]:
    """The settings that a name may stand for, each with the first of its patterns to match."""
    name = _plain(name)
    if not re.fullmatch(_ANY_SETTING, name):
        return {}
    matches = (
        (
            setting,
            next((n for n, pattern in enumerate(patterns) if re.fullmatch(pattern, name)), None),
        )
        for setting, patterns in _PATTERNS.items()
    )
    return {setting: rank for setting, rank in matches if rank is not None}


def _is_optimizer_class(key: KeyPath) -> bool:
    return _plain(key[-2]) in ("optimizer", "optim", "opt") and _plain(key[-1]) in _CLASS_KEYS


def _named_leaves(config: Config) -> Iterator[tuple[KeyPath, KeyPath]]:
    """Yields each value's key, and that of its name.

    The two differ for a list of one, `update_freq: [16]`, and for `optimizer: {type: SGD}`.
    """
    for key, _ in leaves(config.data):
        if config.is_for_others(key) and key != LAUNCHER_PRECISION:
            continue
        if config.is_deferred(key) and any(link.inside(key) for link in config.links):
            continue  # DeepSpeed's "auto" follows the program's own setting
        if len(key) > 1 and _is_optimizer_class(key):
            yield key, key[:-1]
        elif isinstance(key[-1], str):
            yield key, key
        elif key[-1] == 0 and len(config.get(key[:-1])) == 1:
            yield key, key[:-1]


def candidates(config: Config) -> dict[str, list[KeyPath]]:
    """For each setting, the keys that match it best. More than one is a doubt for the user."""
    values = {value.lower() for value in config.data.values() if isinstance(value, str)}
    # A block that a top-level value names, as in MODEL: TCN, is the one in use.
    selected = {name for name in config.data if name.lower() in values}
    ranked: dict[str, dict[KeyPath, tuple[int, ...]]] = defaultdict(dict)
    for key, named in _named_leaves(config):
        named = named[len(config.hints.stage) :] if config.is_in_stage(key) else named
        for setting, rank in _ranks(str(named[-1])).items():
            is_plausible = _is_plausible(setting, _plain(named[-1]), config.get(key))
            if not is_plausible or not _describes_the_run(config, setting, rank, named):
                continue
            context = {word for name in named[:-1] for word in _uses(name)}
            if setting == "seq_len" and rank and config.has(*[(*named[:-1], k) for k in _DECODING]):
                continue
            if context & (_EVAL_WORDS | _OTHER_WORDS) and not context & _TRAIN_WORDS:
                if setting not in ("micro_batch", "eval_batch"):
                    continue
                setting, rank = "eval_batch", 0 if context & _EVAL_WORDS else 1
            # A script's option for the micro-batch is that, whichever other batch is given.
            precedence = config.precedence(key)
            is_plain = (setting, rank, precedence) == ("micro_batch", 0, 2) and not config.base
            nearness = 0 if is_plain else precedence, not config.is_in_stage(key)
            score = *nearness, rank, not context & _TRAIN_WORDS, key[0] not in selected
            origin = config.origin(key)
            ranked[setting][origin] = min(score, ranked[setting].get(origin, score))
    best = {setting: min(scores.values()) for setting, scores in ranked.items()}
    return {
        setting: [key for key, score in scores.items() if score == best[setting]]
        for setting, scores in ranked.items()
    }


def has_other_batches(config: Config, micro_batch: KeyPath) -> bool:
    """Returns whether a key that says "micro" is one of several training batches, in any block."""
    others = (key for key, _ in leaves(config.data) if key != micro_batch and is_for_training(key))
    is_micro = _ranks(str(micro_batch[-1])).get("micro_batch") == 0
    return is_micro and any(_ranks(str(key[-1])).get("micro_batch") in (1, 2, 3) for key in others)


def batches_beside(config: Config, micro_batch: KeyPath) -> list[KeyPath]:
    """Returns the other training batches in the block of a key that says "micro"."""
    block = config.get(micro_batch[:-1]) if micro_batch[1:] else config.data
    if _ranks(str(micro_batch[-1])).get("micro_batch") != 0 or not isinstance(block, dict):
        return []
    names = [name for name in block if _ranks(name).get("micro_batch") in (1, 2, 3)]
    return [(*micro_batch[:-1], name) for name in names if type(block[name]) is int]


def _is_plausible(setting: str, name: str, value: Any) -> bool:
    if setting == "optimizer":  # `opt` may also hold the path of a file of options
        return isinstance(value, str) and "/" not in value
    if setting == "model":
        return isinstance(value, str)
    if name.endswith("dtype"):
        return is_deferred(value) or bool(_FLOAT.fullmatch(str(value)))
    if name == "precision" and isinstance(value, bool):  # the metric
        return False
    if setting not in _NUMBERS:
        return isinstance(value, (bool, str, int))
    if setting == "micro_batch":  # whatever it holds: a wrong value deserves its own message
        return value is not None and not isinstance(value, (bool, dict, list))
    return is_deferred(value) or bool(re.fullmatch(r"[1-9]\d{0,8}(\.0)?", str(value)))
