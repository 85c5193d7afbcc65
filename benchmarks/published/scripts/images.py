"""A torchvision classifier on one random batch: on one GPU, or under torchrun with DDP or FSDP."""

import argparse
import os
from functools import partial

import torch
import torchvision
from torch.distributed import fsdp

STRATEGIES = {
    "fsdp1-full-shard": fsdp.ShardingStrategy.FULL_SHARD,
    "fsdp1-shard-grad-op": fsdp.ShardingStrategy.SHARD_GRAD_OP,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--batch", type=int, required=True)
parser.add_argument("--size", type=int, required=True)
parser.add_argument("--sharding", choices=["ddp", *STRATEGIES])
parser.add_argument("--fp16", action="store_true", help="FSDP's mixed precision")
parser.add_argument("--offload", action="store_true", help="FSDP keeps the weights on the CPU")
options = parser.parse_args()

rank = int(os.environ.get("LOCAL_RANK", 0))
torch.cuda.set_device(rank)
model = torchvision.models.get_model(options.model).cuda()
if options.sharding:
    torch.distributed.init_process_group("nccl")
if options.sharding == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
elif options.sharding:
    mixed = fsdp.MixedPrecision(torch.float16, torch.float32, torch.float32)
    model = fsdp.FullyShardedDataParallel(
        model,
        sharding_strategy=STRATEGIES[options.sharding],
        auto_wrap_policy=partial(fsdp.wrap.size_based_auto_wrap_policy, min_num_params=1_000_000),
        mixed_precision=mixed if options.fp16 else None,
        cpu_offload=fsdp.CPUOffload(options.offload),
        device_id=rank,
        use_orig_params=True,
    )

optimizer = torch.optim.Adam(model.parameters())
images = torch.randn(options.batch, 3, options.size, options.size, device="cuda")
labels = torch.randint(1000, (options.batch,), device="cuda")
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
