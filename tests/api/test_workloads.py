import pytest

import gpufit

LIGHTNING = """
import lightning, torch

class Regression(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width, bias=False)

    def training_step(self, batch, index):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return {"optimizer": torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)}

def make(config):
    width = config["model"]["width"]
    return Regression(width), lambda size: torch.zeros(size, width)
"""
NEEDS_VALUES = """
import gpufit, torch

def make(config):
    assert config == {"batch_size": 4, "width": 4, "lr": 0.001}, config
    first, second = torch.nn.Linear(2048, 2048, bias=False), torch.nn.Linear(2048, 2048, bias=False)
    second.weight = first.weight
    first.weight.sum().item()
    model = torch.nn.Sequential(first, second)
    return gpufit.Workload(model, lambda n: torch.zeros(n, 2048), lambda m, x: m(x).sum())

def branching(config):
    loss = lambda model, x: model(x).sum() if model(x).sum() > 0 else 0
    return gpufit.Workload(torch.nn.Linear(2, 2), lambda n: torch.zeros(n, 2), loss)

def broken(config):
    return config["missing"]

def empty(config):
    pass
"""


def test_the_lstm_example_fits_as_the_same_experiment(folder):
    result = gpufit.optimize("translator.yaml", gpu="4050", workload="workloads:translator")
    assert (result.verdict, result.basis) == ("fits", "traced")
    new = {change.key: change.new for change in result.changes}
    assert new["train.batch_size"] * new["train.grad_accum_steps"] == 256


def test_batch_norm_makes_the_batch_part_of_the_experiment(folder, cli):
    config = folder / "classifier.toml"
    config.write_text(config.read_text() + "accumulation_steps = 1\n")
    workload = ["--workload", "workloads.py:classifier"]
    result = cli("optimize", config, "--gpu", "4050", *workload, "--json")
    assert (result["verdict"], result["changes"][0]["affects"]) == ("fits", "experiment")
    assert any("batch normalisation" in warning for warning in result["warnings"])


def test_a_lightning_module_brings_its_own_step_and_optimizer(write, tracer):
    workload = f"{write(LIGHTNING, 'module.py')}:make"
    config = write("trainer: {accelerator: gpu}\nmodel: {width: 4096}\ndata: {batch_size: 2}")
    parts = gpufit.estimate(config, gpu="4050", workload=workload).memory.breakdown
    assert (parts["weights"], parts["optimizer"]) == (64, 64)


def test_code_that_needs_real_weights_is_built_on_the_cpu_and_stays_tied(write, tracer):
    workload = f"{write(NEEDS_VALUES, 'own.py')}:make"
    config = write("batch_size: 4\nwidth: ${batch_size}\nlr: 1e-3")
    assert gpufit.estimate(config, gpu="4050", workload=workload).memory.breakdown["weights"] == 16


def test_code_that_branches_on_values_is_unverified(write, tracer):
    workload = f"{write(NEEDS_VALUES, 'own.py')}:branching"
    result = gpufit.estimate(write("batch_size: 4"), gpu="4050", workload=workload)
    assert (result.verdict, result.memory) == ("unverified", None)
    assert "depends on values" in result.warnings[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (":broken", r"raised KeyError at own\.py:17"),
        (":empty", "no usable workload"),
        (":absent", "no function named absent"),
        ("x.py:make", "FileNotFoundError"),
        ("", "--workload is"),
    ],
)
def test_a_faulty_workload_is_bad_input(write, tracer, function, message):
    workload = f"{write(NEEDS_VALUES, 'own.py')}{function}"
    with pytest.raises(gpufit.GpufitError, match=message) as caught:
        gpufit.optimize(write("batch_size: 4"), gpu="4050", workload=workload)
    assert caught.value.exit_code == 2
