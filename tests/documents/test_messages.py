import pytest

import gpufit
from gpufit.core.errors import GpufitError

TOKEN = "hf_QmRkZXNlY3JldA"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f'{{"a": {TOKEN}}}', "other text"),
        (f'{{"a": 1 "{TOKEN}": 2}}', "'\"'"),
        (f'{{"a": True,"b":"{TOKEN}"}}', "'True'"),
    ],
)
def test_a_json_error_quotes_only_a_mark_or_a_short_word(load, text, found):
    with pytest.raises(GpufitError) as caught:
        load(text, "a.json")
    assert caught.value.message.endswith(f"but found {found}")


@pytest.mark.parametrize(("value", "shown"), [({"k": TOKEN}, "a mapping"), ([TOKEN], "a list")])
def test_a_wrong_mapping_or_list_is_not_printed(write, value, shown):
    with pytest.raises(GpufitError, match=f"batch_size is {shown}; expected a whole number"):
        gpufit.inspect(write({"per_device_train_batch_size": value}))


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.yaml", "batch_size: 64\nlr: 1\nbatch_size: 32\n", ["1 and 3"]),
        ("a.json", '{"t": {\n"batch_size": 64},\n"t": {\n"batch_size": 32}}', ["2 and 4"]),
        ("a.yaml", "a: &a {n: 1}\nt:\n  <<: {batch_size: 64}\n  batch_size: 32\n", []),
    ],
)
def test_a_batch_that_is_written_twice_is_pointed_out(write, name, text, lines):
    result = gpufit.optimize(write(text, name), strategy="rules", target_vram=5000)
    twice = [warning for warning in result.warnings if "written twice" in warning]
    assert [warning.split("on lines ")[1][:7] for warning in twice] == lines


@pytest.mark.parametrize("text", ["tool = 1  # tool.gpufit", "[tool.gpufit]"])
def test_a_pyproject_without_choices_changes_nothing(write, text):
    write(text, "pyproject.toml")
    assert gpufit.inspect(write("batch_size: 8")).settings["micro_batch"].value == 8
