"""Fine-tunes DistilBERT with Braze, beside a copy that eager PyTorch trains on the same batches.

python finetune.py
torchrun --nproc-per-node 2 finetune.py --parallel ddp     (or fsdp)
"""

import argparse
import copy
import itertools
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

CHECKPOINT = "distilbert/distilbert-base-uncased"
SUBJECTS = ["film", "meal", "hotel", "book", "concert", "service", "trip", "game"]
VERDICTS = [
    ["dreadful", "dull", "a waste of time", "awful", "disappointing", "a mess"],
    ["superb", "delightful", "worth every penny", "great", "charming", "a joy"],
]
BATCH = 4


def reviews() -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    pairs = [
        (f"The {subject} was {verdict}.", label)
        for label, verdicts in enumerate(VERDICTS)
        for subject, verdict in itertools.product(SUBJECTS, verdicts)
    ]
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    encoded = tokenizer([text for text, _ in pairs], padding=True, return_tensors="pt")
    return {key: encoded[key] for key in ("input_ids", "attention_mask")}, torch.tensor([x for _, x in pairs])


def distribute(model: torch.nn.Module, parallel: str | None, device: torch.device) -> torch.nn.Module:
    if parallel == "ddp":
        return DistributedDataParallel(model)
    if parallel == "fsdp":
        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        for part in (*model.distilbert.transformer.layer, model):
            fully_shard(part, mesh=mesh)
    return model


def compile_model(model: torch.nn.Module, parallel: str | None, device: torch.device) -> torch.nn.Module:
    if parallel != "fsdp":
        return torch.compile(distribute(model, parallel, device), backend="braze")
    # FSDP gathers a block's weights just before it runs, so each block is compiled by itself.
    for block in model.distilbert.transformer.layer:
        block.compile(backend="braze")
    return distribute(model, parallel, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parallel", choices=["ddp", "fsdp"])
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu")
    if args.parallel:
        dist.init_process_group("nccl" if on_gpu else "gloo")
    rank = dist.get_rank() if args.parallel else 0

    # On the CPU Braze drops the same elements as eager. On a GPU only runs without dropout can be compared.
    rates = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0) if on_gpu else {}
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT, **rates).to(device).train()
    models = [
        distribute(copy.deepcopy(model), args.parallel, device),
        compile_model(model, args.parallel, device),
    ]
    optimizers = [torch.optim.AdamW(each.parameters(), lr=2e-5, fused=True) for each in models]

    inputs, labels = reviews()
    batches = torch.randint(len(labels), (args.steps, BATCH), generator=torch.Generator().manual_seed(rank))
    widest_gap = 0.0
    for step, rows in enumerate(batches, 1):
        batch, losses = {key: x[rows].to(device) for key, x in inputs.items()}, []
        for each, optimizer in zip(models, optimizers, strict=True):
            torch.manual_seed(step * 1000 + rank)
            loss = torch.nn.functional.cross_entropy(each(**batch).logits, labels[rows].to(device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        widest_gap = max(widest_gap, abs(losses[0] - losses[1]))
        if rank == 0 and (step == 1 or step % 10 == 0):
            print(f"step {step:3}  eager {losses[0]:.5f}  braze {losses[1]:.5f}", flush=True)
    if rank == 0:
        print(f"the losses differ by at most {widest_gap:.1e}")
    if args.parallel:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
