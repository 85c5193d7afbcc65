"""TrainingArguments, Seq2SeqTrainingArguments and AcceleratorConfig."""

from pathlib import Path

from . import classes_in, fields_of, package_folder, within


def options(source: Path | None) -> set[str]:
    package = package_folder("transformers", source)
    arguments = classes_in([package / "training_args.py", package / "training_args_seq2seq.py"])
    utilities = classes_in([package / "trainer_pt_utils.py"])
    accelerator = [found for found in utilities if found.name == "AcceleratorConfig"]
    return fields_of(*arguments) | within("accelerator_config", fields_of(*accelerator))
