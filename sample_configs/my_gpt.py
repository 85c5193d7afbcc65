"""A home-made training script that knows nothing of gpufit: python my_gpt.py my_gpt.yaml"""

import sys
from pathlib import Path

import torch
import yaml
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

VOCABULARY, WIDTH, HEADS = 32_000, 768, 12


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.checkpointing = config["gradient_checkpointing"]
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(config["seq_len"], WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(config["num_layers"])
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids):
        inputs, targets = ids[:, :-1], ids[:, 1:]
        hidden = self.tokens(inputs) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(inputs.shape[1], ids.device)
        for block in self.blocks:
            if self.checkpointing and self.training:
                hidden = checkpoint(block, hidden, mask, is_causal=True, use_reentrant=False)
            else:
                hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), targets.flatten())


def main():
    config = yaml.safe_load(Path(sys.argv[1]).read_text())
    model = GPT(config).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), config["learning_rate"])
    autocast = torch.autocast("cuda", enabled=config["mixed_precision"])
    scaler = torch.amp.GradScaler(enabled=config["mixed_precision"])
    accumulation = config["gradient_accumulation_steps"]
    training, validation = torch.randint(VOCABULARY, (5000, config["seq_len"] + 1)).split(4500)
    for epoch in range(config["epochs"]):
        model.train()
        for number, ids in enumerate(DataLoader(training, config["batch_size"], shuffle=True), 1):
            with autocast:
                loss = model(ids.cuda())
            scaler.scale(loss / accumulation).backward()
            if number % accumulation == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        model.eval()
        with torch.no_grad(), autocast:
            losses = [
                model(ids.cuda()) for ids in DataLoader(validation, config["eval_batch_size"])
            ]
        print(f"epoch {epoch}: validation loss {torch.stack(losses).mean().item():.3f}")
        torch.save(model.state_dict(), "my_gpt.pt")


if __name__ == "__main__":
    main()
