"""Usage: transformer.py BACKEND DEVICE. Trains a small transformer on batches of varying length.

Everything is seeded and deterministic, so the losses may not depend on the allocator.
"""

import os
import random
import sys
import time
from dataclasses import dataclass

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from allocators import take_effect
from runner import emit
from torch import nn

WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    vocabulary: int
    batch: int
    longest: int
    steps: int


SHAPES = {"cuda": Shape(6, 512, 8, 8192, 16, 1024, 60), "cpu": Shape(2, 32, 2, 64, 2, 64, 12)}


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Attention is spelt out, since not every fused kernel is deterministic.
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).triu(1)
        scores = (query @ key.mT * query.size(-1) ** -0.5).masked_fill(future, float("-inf"))
        x = x + self.merge((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        return x + self.feed(x)


def train(shape: Shape, device: str) -> tuple[list[float], float]:
    """The losses, and the seconds after the warm-up."""
    torch.manual_seed(0)
    lengths = random.Random(0)
    model = nn.Sequential(
        nn.Embedding(shape.vocabulary, shape.width),
        *(Block(shape) for _ in range(shape.layers)),
        nn.LayerNorm(shape.width),
        nn.Linear(shape.width, shape.vocabulary),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses: list[torch.Tensor] = []
    for step in range(shape.steps):
        if step == WARM_UP_STEPS:
            losses[-1].item()  # Waits for the work so far.
            start = time.perf_counter()
        length = lengths.randint(shape.longest // 16, shape.longest)
        # The task is to count upwards.
        first = torch.randint(shape.vocabulary, (shape.batch, 1))
        tokens = ((first + torch.arange(length + 1)) % shape.vocabulary).to(device)
        with torch.autocast(device, torch.bfloat16):
            logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).tolist(), time.perf_counter() - start


def main(backend: str, device: str) -> None:
    take_effect(backend)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    shape = SHAPES[device]
    losses, seconds = train(shape, device)
    stats = torch.cuda.memory_stats() if device == "cuda" else {}
    emit(
        {
            "losses": losses,
            "ms_per_step": seconds * 1e3 / (shape.steps - WARM_UP_STEPS),
            "peak_allocated": stats.get("allocated_bytes.all.peak", 0),
            "peak_reserved": stats.get("reserved_bytes.all.peak", 0),
        }
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
