"""--fail-on, and files of a matrix that cannot be read."""

import re

import pytest

ONLY_TOO_BIG = ["--fail-on", "too-big"]


@pytest.fixture(autouse=True)
def _configs(write):
    write({"batch_size": 8}, "unknown.json")
    write("a: 1\nb: [\n", "broken.yaml")


@pytest.mark.parametrize(
    ("configs", "by_default", "with_the_flag"),
    [
        (["unknown.json"], 3, 0),
        (["broken.yaml"], 2, 2),
        (["broken.yaml", "unknown.json"], 2, 0),
        (["broken.yaml", "missing.json"], 2, 2),
        (["config.json", "broken.yaml", "unknown.json"], 2, 1),
    ],
)
def test_exit_codes(cli, configs, by_default, with_the_flag):
    cli("estimate", *configs, "--gpu", "4050", status=by_default)
    cli("estimate", *configs, "--gpu", "4050", *ONLY_TOO_BIG, status=with_the_flag)


def test_an_unreadable_file_is_one_row(cli):
    command = ["estimate", "broken.yaml", "unknown.json", "--gpu", "t4", "--gpu", "l4"]
    done = cli(*command, status=2)
    assert re.search(
        r"broken.yaml +error +error\n +unknown.json +unverified +unverified", done.stdout
    )
    assert "0 of 4 fit" in done.stdout
    assert done.stderr.count("error: broken.yaml:") == 1

    items = cli(*command, "--json", status=2)
    assert [(item["config"], item["target"], item["verdict"]) for item in items] == [
        ("broken.yaml", "T4", "error"),
        ("broken.yaml", "L4", "error"),
        ("unknown.json", "T4", "unverified"),
        ("unknown.json", "L4", "unverified"),
    ]
    alone = cli("estimate", "broken.yaml", "--json", status=2)
    assert items[0]["error"] == alone["error"]
    assert set(items[0]) == {*items[2], "error"}


@pytest.mark.parametrize(
    "option", [["--gpu", "4051"], ["--set", "seq_len=long"], ["--fail-on", "never"]]
)
def test_a_wrong_option_is_one_error_and_no_matrix(cli, option):
    command = ["estimate", "broken.yaml", "unknown.json", *ONLY_TOO_BIG, *option, "--json"]
    assert set(cli(*command, status=2)) == {"error"}
