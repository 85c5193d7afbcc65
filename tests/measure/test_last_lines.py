from gpufit.measure.launch import last_lines


def test_a_progress_bar_does_not_push_the_error_out():
    bar = "".join(f"\r\x1b[K\x1b[34m{percent}%\x1b[0m" for percent in range(101))
    assert last_lines(f"ValueError: no labels\r\n{bar}\n") == "ValueError: no labels\n100%"
