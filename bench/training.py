"""Memory and time of a training step, under each engine in turn.

    python training.py [--device cuda] [--engines eager,inductor,braze,braze_fp8] [WORKLOAD ...]

  saved  what autograd holds between the passes, other than the parameters
  peak   the most that a step takes above the model, with its gradients and Braze's scratch memory
  step   the median of forward plus backward, over turns that the engines take in rotation

braze_fp8 keeps every saved tensor of 64 KiB or more as float8. measure.py times the first step.
"""

import argparse
import statistics

import torch
import transformers as hf

import braze
import measure
import memory
import workloads
from engines import with_engine

FP8 = {"size_in_mb": 1 / 16, "allowed_dtypes": [torch.float32, torch.bfloat16]}
MIB = 2**20


class ClassifierLoss(workloads.FirstOutput):
    def forward(self, x):
        return super().forward(x).log_softmax(-1)[..., 0].mean()


def bert(large):
    """With dropout, as it is fine-tuned."""
    config = hf.BertConfig(num_hidden_layers=12 if large else 2)
    return ClassifierLoss(hf.BertForSequenceClassification(config)), workloads.tokens(32 if large else 2, 128)


def resnet18(large):
    config = hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    return ClassifierLoss(hf.ResNetForImageClassification(config)), (
        torch.randn(64 if large else 4, 3, 224, 224),
    )


workloads.WORKLOADS |= {"bert_train": bert, "resnet18_train": resnet18}


def compiled(engine, model):
    if engine == "braze_fp8":
        return torch.compile(model, backend="braze", options={"activation_quantization": FP8})
    return with_engine(engine, model, ())


def saved_mib(step, model):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    own = {x.untyped_storage().data_ptr() for x in model.state_dict().values()}
    return sum(size for address, size in sizes.items() if address not in own) / MIB


def peak_mib(step, model, device, scratch_bytes):
    """On the CPU the scratch memory is resident beforehand; on a GPU each run takes it from the allocator."""
    model.zero_grad()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        resting = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - resting) / MIB
    resting = memory.settle()
    step()
    return memory.status_mib("VmHWM") - resting + scratch_bytes / MIB


def compare(name, engines, device):
    torch.compiler.reset()
    model, inputs = workloads.build(name, device)
    steps, sizes = {}, {}
    for engine in engines:
        earlier = len(braze.metrics())
        step = steps[engine] = measure.training_step(compiled(engine, model), model, inputs)
        step()
        scratch_bytes = max((graph.scratch_bytes for graph in braze.metrics()[earlier:]), default=0)
        sizes[engine] = saved_mib(step, model), peak_mib(step, model, device, scratch_bytes)
    turns = [
        [measure.median_seconds(steps[engine], device) for engine in engines] for _ in range(measure.TURNS)
    ]
    for engine, times in zip(engines, zip(*turns, strict=True), strict=True):
        saved, peak = sizes[engine]
        print(
            f"{name:15} {engine:10} saved {saved:8.1f} MiB  peak {peak:8.1f} MiB  "
            f"step {statistics.median(times) * 1e3:8.2f} ms",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["gpt2_train", "bert_train", "resnet18_train"])
    parser.add_argument("--engines", default="eager,inductor,braze,braze_fp8")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    for name in args.workloads:
        compare(name, args.engines.split(","), args.device)


if __name__ == "__main__":
    main()
