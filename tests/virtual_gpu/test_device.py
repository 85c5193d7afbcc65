"""What a program finds on the virtual GPU. Its own assertions fail the run."""

import json
import subprocess
import sys

import pytest

FEATURES = {
    "the target": """
        assert torch.cuda.is_available() and torch.cuda.device_count() == 1
        assert "T4" in torch.cuda.get_device_name() and torch.cuda.get_device_capability() == (7, 5)
        assert not torch.cuda.is_bf16_supported(including_emulation=False)
        assert torch.accelerator.is_available()
        assert torch.accelerator.current_accelerator().type == "cuda"
        free, total = torch.cuda.mem_get_info()
        held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        assert 14 << 30 < free < total < 17 << 30
        assert torch.cuda.mem_get_info()[0] == free - (1 << 30)
        view = held[1]
        del held
        assert torch.cuda.memory_allocated() == 1 << 30
        del view
        torch.cuda.empty_cache()
        assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0
    """,
    "values from the host": """
        ids = torch.tensor([3, 0, 3, 7], device="cuda")
        ids[1] += 2
        assert ids.unique().tolist() == [2, 3, 7] and ids[ids > 2].sum().item() == 13
        assert ids.repeat_interleave(ids).shape == (15,) and "cuda:0" in repr(ids)
        assert (ids % 2).tolist() == [1, 0, 1, 1] and rand(900, 900).fmod(2).shape == (900, 900)
        assert rand(4, 900, 900)[ids == 3].shape == (2, 900, 900)
        assert torch.isfinite(rand(3000, 3000)).all() and not rand(3000, 3000).isnan().any()
    """,
    "legacy types": """
        Tensor = torch.cuda.FloatTensor
        assert Tensor([1, 2]).tolist() == [1, 2] and Tensor(8, 3).fill_(1).is_cuda
        assert isinstance(torch.ones(2).long().type(Tensor), Tensor)
    """,
    "copies and files": """
        import copy, io
        file = io.BytesIO()
        torch.save(copy.deepcopy(mlp()).state_dict(), file)
        file.seek(0)
        assert torch.load(file)["0.weight"].is_cuda
    """,
    "streams, generators and pinned memory": """
        rand(8, generator=torch.Generator("cuda").manual_seed(0))
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()), torch.random.fork_rng():
            start.record()
            torch.ones(9).pin_memory().cuda(non_blocking=True).cpu().tolist()
        start.elapsed_time(end)
        torch.accelerator.synchronize()
    """,
    "layers": """
        image = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.GroupNorm(4, 32), nn.MaxPool2d(2)]
        image += [nn.ConvTranspose2d(32, 8, 2), nn.Upsample(scale_factor=2), nn.RMSNorm(64)]
        with torch.autocast("cuda"):
            nn.Sequential(*image).cuda()(rand(8, 3, 64, 64)).sum().backward()
            assert nn.GRU(200, 200, 2).cuda()(rand(50, 8, 200))[0].dtype == torch.float16
        nn.LazyLinear(300).cuda()(rand(8, 300)).sum().backward()
        nn.GRUCell(200, 200).cuda()(rand(128, 200)).sum().backward()
        scores = rand(50, 16, 40, requires_grad=True).log_softmax(2)
        F.ctc_loss(scores, torch.ones(16, 9).long().cuda(), [50] * 16, [9] * 16).backward()
        last = rand(8, 8, 64, 64).to(memory_format=torch.channels_last)
        assert nn.Conv2d(8, 32, 3).cuda()(last).is_contiguous(memory_format=torch.channels_last)
        torch.cdist(rand(300, 300), rand(300, 300)).softmax(1).multinomial(1)
    """,
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_program_can_use(virtual, feature):
    ending = "\n        model = mlp()\n        train(model, lambda: model(rand(8, 1024)).sum())"
    assert virtual(FEATURES[feature] + ending).verdict == "fits"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("rand(500, 500) + torch.ones(500, 500)", "device"),
        ("rand(500, 500) @ rand(400, 500)", "500"),
        ("rand(500, 500).half().masked_fill(rand(500, 500) > 0, -1e9)", "overflows"),
    ],
)
def test_what_fails_on_a_gpu_fails_here(virtual, code, error):
    virtual(f"""
        try:
            {code}
        except Exception as error:
            assert {error!r} in str(error), error
        else:
            raise AssertionError("it did not fail")
    """)


MODELS = {
    "transformer": """
layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
encoder = nn.TransformerEncoder(layer, 2)
model = nn.Sequential(nn.Embedding(4000, 128), encoder, nn.Linear(128, 4000))
inputs = torch.randint(4000, (16, 64))
""",
    "perceptron": """
model = nn.Sequential(nn.Linear(256, 2048), nn.GELU(), nn.LayerNorm(2048), nn.Linear(2048, 256))
inputs = torch.randn(2048, 256)
""",
}
LOOP = """
model, inputs = model.to(device), inputs.to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
for _ in range(3):
    model(inputs).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
ON_THE_CPU = """
import json, sys, torch
from torch import nn
device = "cpu"
for program in json.load(sys.stdin):
    scope = {"torch": torch, "nn": nn, "device": "cpu"}
    with torch.profiler.profile(profile_memory=True) as profile:
        exec(program, scope)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    alive = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        alive += event.nbytes()
        peak = max(peak, alive)
    print(peak)
"""


def test_the_peak_is_that_of_a_real_run_on_the_cpu(virtual):
    sources = [model + LOOP for model in MODELS.values()]
    real = subprocess.check_output(
        [sys.executable, "-c", ON_THE_CPU], input=json.dumps(sources).encode()
    )
    for source, peak in zip(sources, map(int, real.split()), strict=True):
        trace = virtual(f'device = "cuda"\n{source}').findings.trace
        workspaces = {
            b for b in trace.survivors() if trace.categories[b] == "workspace"
        }  # cuBLAS's
        assert trace.without(workspaces).peak_bytes() == pytest.approx(peak, rel=0.01)


def test_mixed_precision_and_checkpointing_save_what_they_should(virtual):
    program = """
        from torch.utils.checkpoint import checkpoint
        blocks = nn.ModuleList(mlp(256) for _ in range(8))
        optimizer = torch.optim.AdamW(blocks.parameters(), fused=True)
        scaler = torch.amp.GradScaler(enabled={amp})
        while True:
            x = rand(65536, 256, requires_grad=True)
            with torch.autocast("cuda", enabled={amp}):
                for block in blocks:
                    x = checkpoint(block, x, use_reentrant=False) if {again} else block(x)
            scaler.scale(x.float().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    """
    plain = virtual(program.format(amp=False, again=False))
    saved = 8 * (64 + 128)  # each block keeps its input and what its ReLU gives
    assert plain.memory.breakdown["activations"] - saved in range(
        6 * 64
    )  # and one block's gradients
    assert 0.5 < virtual(program.format(amp=True, again=False)).mib / plain.mib < 0.62
    assert virtual(program.format(amp=False, again=True)).mib < 0.6 * plain.mib


def test_the_breakdown_names_the_parts(virtual):
    answer = virtual("""
        model = torch.compile(nn.Sequential(mlp(2048), nn.Linear(2048, 4000).cuda()))
        assert model._orig_mod
        train(model, lambda: model(rand(8, 2048)).sum(), optimizer=torch.optim.Adam, fused=True)
    """)
    parts = answer.memory.breakdown
    assert parts["weights"] == parts["gradients"] == 95
    assert parts["optimizer"] == 191
    assert "torch.compile ran as eager" in answer.notes


@pytest.mark.parametrize(
    ("code", "what"),
    [
        (
            "nn.Embedding(99, 8, sparse=True).cuda()(torch.arange(9).cuda()).sum().backward()",
            "sparse",
        ),
        ("rand(1), torch.cuda.CUDAGraph()", "CUDA graphs"),
    ],
)
def test_what_cannot_be_imitated_is_a_doubt(virtual, code, what):
    answer = virtual(code)
    assert answer.verdict == "unverified"
    assert what in answer.doubts


def test_native_code_never_gets_a_made_up_pointer(virtual):
    answer = virtual("""
        import ctypes
        memset = ctypes.CDLL(None).memset
        memset.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
        host, model = torch.ones(4), mlp()
        memset(host.data_ptr(), 0, 16)
        assert not host.any()
        def loss():
            x = rand(64, 1024)
            memset(x.data_ptr(), 0, x.nbytes)
            return model(x).sum()
        train(model, loss)
    """)
    assert answer.verdict == "unverified"
    assert "memset was not run" in answer.doubts
