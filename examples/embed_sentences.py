"""Compiles a sentence-embedding model with Braze and runs it beside eager PyTorch."""

import statistics
import time
from collections.abc import Callable

import torch
from transformers import AutoModel, AutoTokenizer

import braze

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler turns a model into fast machine code.",
    "The optimizer fused forty operators into a single kernel.",
    "Knead the dough and leave it to rise for an hour.",
    "Fresh bread tastes best while it is still warm.",
]


class Embedder(torch.nn.Module):
    """The mean of the token vectors, scaled to unit length."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(CHECKPOINT)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(ids, attention_mask=mask).last_hidden_state
        mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return torch.nn.functional.normalize(mean)


def seconds(model: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> float:
    start = time.perf_counter()
    model(*inputs)
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    batch = AutoTokenizer.from_pretrained(CHECKPOINT)(SENTENCES, padding=True, return_tensors="pt")
    inputs = batch.input_ids, batch.attention_mask
    eager = Embedder().eval()
    fast = torch.compile(eager, backend="braze", options={"freeze": True, "fallback": False})

    first_call = seconds(fast, *inputs)
    embeddings = fast(*inputs)
    similarity = (embeddings @ embeddings.T).fill_diagonal_(-1)
    for sentence, score, nearest in zip(SENTENCES, *similarity.max(1), strict=True):
        print(f"{sentence}\n    is nearest ({score:.2f}) to: {SENTENCES[nearest]}")

    # Taking turns treats both alike on a machine whose speed drifts.
    turns = [(seconds(eager, *inputs), seconds(fast, *inputs)) for _ in range(30)]
    eager_ms, braze_ms = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    graph = braze.metrics()[-1]
    origin = "from the cache" if graph.cache_hit else "newly compiled"
    print(f"\ncompile time        {first_call:.1f} s, capture included ({graph.kernels} kernels, {origin})")
    print(f"eager               {eager_ms:.2f} ms")
    print(f"braze               {braze_ms:.2f} ms ({eager_ms / braze_ms:.2f}x)")
    print(f"largest difference  {(embeddings - eager(*inputs)).abs().max():.1e}")


if __name__ == "__main__":
    main()
