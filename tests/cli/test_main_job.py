import json

import pytest
from transformers import HfArgumentParser, TrainingArguments
from yaml import safe_load

from tests.fake_nvml.fixture import RTX_4050, build


def test_optimize_apply_and_restore(cli, folder):
    config = folder / "config.json"
    original = config.read_bytes()
    assert (
        cli("estimate", config, "--target-vram", 5500, "--json", status=1)["verdict"] == "too_big"
    )

    shown = cli("optimize", "config.json", "--target-vram", 5500).stdout
    assert "fits (stand-in)" in shown
    assert "effective batch stays 64" in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert config.read_bytes() == original

    cli("apply", "--backup")
    assert config.read_bytes() == (folder / "config_5500mb_optimized.json").read_bytes()
    assert (folder / "config.json.backup").read_bytes() == original
    assert cli("estimate", config, "--target-vram", 5500, "--json")["verdict"] == "fits"

    cli("restore")
    assert config.read_bytes() == original


def test_gpt2_fits_a_4050_as_the_same_experiment(cli, folder):
    result = cli("optimize", "gpt2.yaml", "--gpu", "rtx-4050-laptop", "--json")
    assert (result["verdict"], result["basis"], result["budget_mib"]) == ("fits", "traced", 5072)
    assert result["output"] == "gpt2_rtx_4050_laptop_optimized.yaml"
    memory = result["memory"]
    assert sum(memory["breakdown"].values()) == memory["required_mib"] <= 5072
    saved = sum(change["saves_mib"] for change in result["changes"])
    assert saved == result["before"]["required_mib"] - memory["required_mib"]
    assert "experiment" not in {change["affects"] for change in result["changes"]}

    text = (folder / result["output"]).read_text()
    assert "5.0e-5  # tuned" in text
    assert safe_load(text)["block_size"] == 1024
    parser = HfArgumentParser(TrainingArguments)
    (arguments,) = parser.parse_dict({**safe_load(text), "use_cpu": True}, allow_extra_keys=True)
    assert arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps == 32

    again = cli("optimize", result["output"], "--gpu", "4050", "--json")
    assert (again["changes"], again["memory"]) == ([], memory)
    assert (folder / again["output"]).read_text() == text


def test_a_live_gpu_needs_no_flag(cli, tmp_path_factory):
    env = {**build(tmp_path_factory.mktemp("nvml")), "FAKE_NVML": RTX_4050}
    env["CUDA_VISIBLE_DEVICES"] = None
    assert "RTX 4050 Laptop" in cli("gpus", env=env).stdout
    result = cli("optimize", "gpt2.yaml", "--json", env=env)
    assert (result["verdict"], result["budget_mib"]) == ("fits", 6141 - 14 - 369)
    assert result["output"] == "gpt2_rtx_4050_laptop_optimized.yaml"
    broken = {**env, "FAKE_NVML_FAIL": "init=DriverNotLoaded"}
    assert "--target-vram" in cli("optimize", "gpt2.yaml", env=broken, status=3).stderr


MISTRAL = {
    "model_name_or_path": "mistralai/Mistral-7B-v0.1",
    "per_device_train_batch_size": 4,
    "max_seq_length": 4096,
    "torch_dtype": "bfloat16",
    "gradient_checkpointing": True,
    "optim": "adamw_torch",
}


def test_mistral_matches_a_real_gpu(cli, write):
    """Measured by foundation-model-stack/fms-acceleration (scripts/benchmarks/refs)."""
    result = cli("estimate", write(MISTRAL), "--gpu", "a100-80gb", "--json")
    assert result["memory"]["allocated_mib"] == pytest.approx(69079, rel=0.02)


def test_when_nothing_fits_nothing_is_written(cli, write, folder):
    config = write(MISTRAL)
    before = sorted(folder.iterdir())
    result = cli("optimize", config, "--gpu", "4050", "--apply", "--json", status=1)
    assert (result["verdict"], result["output"], result["changes"]) == ("too_big", None, [])
    assert "largest parts: optimizer" in result["advice"][0]
    assert "--gpu " in result["advice"][-1]
    assert sorted(folder.iterdir()) == before


def test_a_deep_model_loses_length_before_layers(cli, write):
    block = {"BATCH_SIZE": 8, "MAX_SEQ_LENGTH": 8192, "NUM_LAYERS": 2, "D_MODEL": 256}
    result = cli("optimize", write({"TRANSFORMER_CONFIG": block}), "--target-vram", 3000, "--json")
    by_lever = {change["lever"]: change for change in result["changes"]}
    assert result["verdict"] == "fits"
    assert by_lever["seq-len"]["affects"] == "experiment"
    assert "layers" not in by_lever


def test_dry_run_diff_output_and_apply(cli, folder):
    rules = ["optimize", "config.json", "--target-vram", "5.5GB", "--strategy", "rules"]
    before = sorted(folder.iterdir())
    shown = cli(*rules, "--dry-run", "--diff").stdout
    assert '-        "BATCH_SIZE": 64,\n' in shown
    assert sorted(folder.iterdir()) == before

    result = cli(*rules, "--output", "small one.json", "--apply", "--no-backup", "--json")
    assert (result["output"], result["applied"]["backup"]) == ("small one.json", None)
    assert (
        json.loads((folder / "config.json").read_text())["TRANSFORMER_CONFIG"]["BATCH_SIZE"] == 32
    )


def test_several_estimates_exit_by_the_worst(cli, write):
    unknown = write({"per_device_train_batch_size": 4})
    results = cli("estimate", unknown, "config.json", "--gpu", "4050", "--json", status=1)
    assert [result["verdict"] for result in results] == ["unverified", "too_big"]
    assert "--set model=" in cli("estimate", unknown, "--gpu", "4050", status=3).stdout
