import subprocess
import sys

import pytest

from gpufit.cli.failures import report_failure

COMMANDS = ["optimize", "apply", "restore", "estimate", "inspect", "search", "gpus"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(cli, command):
    assert f"Examples:\n    gpufit {command}" in cli(command, "--help").stdout


def test_inspect_gives_each_setting_with_its_key(cli):
    result = cli("inspect", "gpt2.yaml", "--json")
    assert result["dialect"] == "transformers"
    assert result["settings"]["micro_batch"] == {"key": "per_device_train_batch_size", "value": 32}
    assert result["settings"]["accumulation"] == {"key": None, "value": 1}


def test_the_quick_commands_never_import_torch(folder):
    code = (
        "import sys, gpufit, gpufit.cli; gpufit.inspect('gpt2.yaml');"
        "gpufit.optimize('gpt2.yaml', gpu='t4', strategy='rules'); gpufit.apply();"
        "print({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "train.yaml: the file is empty"),
        ("a: 1\nb: [\n", "train.yaml:"),
        ("a: 1\nper_device_train_batch_size: x", ':2: per_device_train_batch_size is "x"'),
        ("learning_rate: 0.1", "--key micro_batch="),
    ],
)
def test_a_bad_file_gets_one_message_and_nothing_is_written(cli, write, folder, text, expected):
    write(text)
    before = sorted(folder.iterdir())
    done = cli("optimize", "train.yaml", "--gpu", "4050", status=2)
    assert expected in done.stderr
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 2)
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["missing.json"], "does not exist"),
        (["config.json", "--gpu", "rtx-4051"], "4051"),
        (["config.json", "--keep", "bach"], "Did you mean batch?"),
        (["config.json", "--set", "seq_len"], "NAME=VALUE"),
        (["config.json", "--set", "seq_len=long"], "whole number"),
        (["config.json", "--key", "micro_batch=nowhere"], "does not have"),
        (["config.json", "--dialect", "keras"], "transformers"),
        (["config.json", "--batch-factor", "2"], "up to 1"),
        (["config.json", "--models-dir", "nowhere"], "does not exist"),
        (["config.json", "--apply", "--dry-run"], "contradict"),
        (["config.json", "--no-such-flag"], "--help"),
    ],
)
def test_bad_usage_is_a_json_error_with_a_next_step(cli, arguments, expected):
    error = cli("optimize", *arguments, "--json", status=2)["error"]
    assert set(error) == {"message", "hint", "file", "line"}
    assert expected in f"{error['message']} {error['hint']}"


def test_a_console_without_utf8_gets_plain_characters(cli):
    env = {"PYTHONIOENCODING": "cp1252"}
    shown = cli("optimize", "config.json", "--target-vram", 5500, env=env).stdout
    assert "####" in shown
    assert "->" in shown


def test_a_bug_and_an_interrupt_have_their_own_exit_codes(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert report_failure(KeyboardInterrupt(), as_json=False) == 130
    assert report_failure(KeyError("x"), as_json=False) == 70
    (log,) = tmp_path.iterdir()
    assert log.name in capsys.readouterr().err
    assert "KeyError" in log.read_text()


def test_every_public_name_is_there():
    import gpufit

    assert [getattr(gpufit, name).__name__ for name in gpufit.__all__] == gpufit.__all__
    assert not hasattr(gpufit, "Planner")
