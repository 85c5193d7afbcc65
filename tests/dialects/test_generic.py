import pytest

import gpufit
from gpufit.documents import dotted
from gpufit.planning.levers import batch
from tests.configs import AMPERE, edits, lower, read, switch_on


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("BATCH: 8", "BATCH"),
        ("opts: {batchSize: 8}", "opts.batchSize"),
        ("batch-size: '8'", "batch-size"),
        ("loaders: [{bs: 8}]", "loaders.0.bs"),
        ("TRAIN: {BATCH_SIZE: 8}\nTEST: {BATCH_SIZE: 64}", "TRAIN.BATCH_SIZE"),
        ("batch_size: 8\nval_loader: {batch_size: 64}", "batch_size"),
        ("batch_size: 64\nmicro_batch_size: 8", "micro_batch_size"),
        ("batch_size_train: 8\nbatch_size_test: 64\nbatch_norm: true", "batch_size_train"),
        ("MODEL: tcn\nTCN: {batch: 8}\nGRU: {batch: 64}", "TCN.batch"),
        ("size: 8\nloader: {batch_size: '${size}'}", "size"),
        ("loader: {size: 8, batch_size: '${.size}'}", "loader.size"),
        ("a: {n: 8}\nb: ${a}\nbatch_size: ${b.n}", "a.n"),
        ("train_batch_sizes: [8]", "train_batch_sizes.0"),
        ("per_device_train_batch_size: 8\nwith_tracking: true", "per_device_train_batch_size"),
        ("batch_size: 8\nloader: {batch_size: !ref <batch_size>}", "batch_size"),
    ],
)
def test_finds_the_training_batch(text, key):
    config = read(text)
    assert (
        config.dialect.name,
        dotted(config.keys.of("micro_batch")),
        config.settings.micro_batch,
    ) == (
        "generic",
        key,
        8,
    )


def test_two_plausible_batches_are_named_and_key_settles_it():
    text = "teacher: {batch_size: 8}\nstudent: {batch_size: 16}"
    with pytest.raises(
        gpufit.GpufitError, match=r"teacher.batch_size, student.batch_size"
    ) as caught:
        read(text)
    assert "--key micro_batch=" in caught.value.hint
    assert read(text, keys={"micro_batch": "student.batch_size"}).settings.micro_batch == 16


def test_an_unclear_length_is_named_and_left_alone():
    config = read("batch: 8\nencoder: {max_len: 512}\ndecoder: {max_len: 256}")
    assert (config.settings.seq_len, lower(config, "seq-len", 128)) == (None, None)
    assert "--key seq_len=encoder.max_len" in config.settings.warnings[0]


@pytest.mark.parametrize(
    "value", ['\'${eval:__import__("os").mkdir("ran")}\'', "${batch_size}", "${gone}", "???"]
)
def test_an_expression_is_neither_evaluated_nor_overwritten(write, folder, value):
    with pytest.raises(gpufit.GpufitError, match="worked out outside"):
        gpufit.optimize(write(f"batch_size: {value}"), gpu="4050")
    assert not (folder / "ran").exists()


def test_no_key_is_added_and_the_code_is_pointed_to(write):
    result = gpufit.optimize(write("batch_size: 64\n"), gpu="4050")
    assert result.output.read_text() == "batch_size: 32\n"
    assert result.changes[0].affects == "experiment"
    assert any("torch.autocast" in warning for warning in result.warnings)


def test_a_batch_beside_accumulation_is_taken_as_the_micro_batch_with_a_warning():
    text = "batch_size: 8\naccum_steps: 2"
    step = batch.resize(read(text), 4)
    assert edits(step) == {"batch_size": 4, "accum_steps": 4}
    assert "--key global_batch=batch_size" in step.warnings[0]
    total = read(text, keys={"global_batch": "batch_size"})
    assert (total.settings.micro_batch, edits(batch.resize(total, 2))) == (4, {"accum_steps": 4})


def test_a_global_batch_derives_the_accumulation():
    step = batch.resize(read("global_batch_size: 32\nmicro_batch_size: 8"), 2)
    assert (edits(step), step.affects) == ({"micro_batch_size": 2}, "speed")


def test_a_global_batch_alone_is_the_batch():
    step = batch.resize(read("global_batch_size: 32"), 16)
    assert (edits(step), step.affects) == ({"global_batch_size": 16}, "experiment")


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("use_amp: false", {"use_amp": True}),
        ("mixed_precision: no", {"mixed_precision": "bf16"}),
        ("precision: float", None),
        ("fp16: false\nbf16: true", None),
    ],
)
def test_precision_changes_only_where_the_word_is_known(line, changed):
    step = switch_on(read(f"batch_size: 8\n{line}"), "precision", AMPERE)
    assert (step and edits(step)) == changed


def test_a_pretrained_model_keeps_its_layers():
    assert lower(read("batch: 8\nnum_layers: 12\nbert_model_path: ./bert"), "layers", 6) is None
    assert edits(lower(read("batch: 8\nnum_layers: 12"), "layers", 6)) == {"num_layers": 6}


@pytest.mark.parametrize(
    ("line", "key"), [("update_freq: [2]", "update_freq.0"), ("accum_grad: 2", "accum_grad")]
)
def test_finds_accumulation(line, key):
    assert edits(batch.resize(read(f"batch_size: 8\n{line}"), 4))[key] == 4


def test_the_length_of_generated_text_is_not_the_training_length():
    assert read("batch_size: 8\nmax_len: 30\nnum_beams: 3").settings.seq_len is None


def test_keys_that_follow_a_changed_one_or_no_longer_do_are_named(write):
    text = "batch_size: &n 64\nwarmup: ${batch_size}\nprefetch: *n\n"
    warnings = gpufit.optimize(write(text), gpu="4050").warnings
    assert "These refer to batch_size, and change too: warmup." in warnings
    assert "Keys that used *n keep the old value of batch_size." in warnings
