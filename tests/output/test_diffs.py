import gpufit


def test_repeated_lines_between_two_changes_are_not_shown(write):
    text = "batch_size: 64\nweights:\n" + "- 1\n" * 500 + "grad_accum_steps: 1\n"
    plan = gpufit.optimize(write(text), strategy="rules", target_vram=5000, dry_run=True)
    assert plan.diff.splitlines()[2:] == [
        "@@ -1 +1 @@",
        "-batch_size: 64",
        "+batch_size: 32",
        "@@ -503 +503 @@",
        "-grad_accum_steps: 1",
        "+grad_accum_steps: 2",
    ]
