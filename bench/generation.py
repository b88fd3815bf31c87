"""Times the `decoder` workload as a package, beside the memory's bandwidth and llama.cpp.

    python generation.py FOLDER [--device cuda] [--llama-bench PROGRAM] [VARIANT ...]

A variant is a format and a cache length, such as int8:256. The formats are float32, bfloat16, float16, int8
(quantize="int8"), and torchao and torchao32 (its int8 per row, and in groups of 32). The first variant is
the one that the others are compared with. Packages are kept in FOLDER, and made only if they are missing.
They take turns at being timed, so that a machine whose speed drifts treats them alike.

  token      the time from one token to the next, with 48 to 80 present
  read       the bytes of the matrices that a token reads, over that time, and as a share of the ceiling:
             the CPU's measured read bandwidth, or a GPU's copy bandwidth (bytes read plus written)
  prefill    the time to the first token after a prompt of 128
  resident   the memory that loading it and generating take, with the cache; a GPU must be otherwise idle
  eager      of the tokens, how many eager PyTorch finds likeliest too, and the largest logit by which one
             falls short; for int8, eager has the float weights

llama.cpp needs the gguf package, and gets a model of the same shape in F32 and Q8_0.
"""

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import statistics
import subprocess
import time
from pathlib import Path

import torch

import braze
import memory
import workloads

PRESENT, NEW_TOKENS, PREFILL, TURNS = 48, 32, 128, 9
BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1, "torchao": 1, "torchao32": 1 + 5 / 32}
DEFAULTS = {
    "cpu": ["float32:256", "float32:8192", "bfloat16:256", "int8:256", "int8:8192", "torchao32:256"],
    "cuda": ["bfloat16:256", "bfloat16:8192", "int8:256"],
}


def make_package(device, variant, path):
    form, length = variant.split(":")
    model, _ = workloads.build("decoder", device)
    if form.startswith("torchao"):
        from torchao import quantization as ao

        granularity = ao.PerGroup(32) if form == "torchao32" else ao.PerRow()
        ao.quantize_(model, ao.Int8WeightOnlyConfig(granularity=granularity))
    elif form != "int8":
        model.to(getattr(torch, form))
    braze.package_decoder(model, path, max_length=int(length), quantize="int8" if form == "int8" else None)


def used_bytes(device):
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        return total - free
    return memory.status_mib("VmRSS") * 2**20


def bandwidth(device, decoder):
    if device == "cpu":
        return 1e9 * braze.profile(decoder).steps[0].ceiling_gbps
    source, target = torch.zeros(2, 1 << 30, dtype=torch.uint8, device=device)
    times = []
    for _ in range(10):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return 2 * source.nbytes / min(times)


def token_seconds(decoder, prompt, **options):
    times = []
    decoder.generate(
        prompt[:PRESENT],
        max_new_tokens=NEW_TOKENS + 1,
        stop_ids=[],
        on_token=lambda _: times.append(time.perf_counter()),
        **options,
    )
    return (times[-1] - times[0]) / NEW_TOKENS


def prefill_seconds(decoder, prompt):
    start = time.perf_counter()
    decoder.generate(prompt, max_new_tokens=1)
    return time.perf_counter() - start


def agreement(decoder, model, prompt):
    """Random weights leave near ties, so eager is given the package's tokens instead of following its own."""
    ids = decoder.generate(
        torch.tensor([prompt[:PRESENT]], device=model.device), max_new_tokens=NEW_TOKENS, stop_ids=[]
    )
    logits = model(ids[:, :-1]).logits[0, PRESENT - 1 :].float()
    shortfall = logits.amax(1) - logits.gather(1, ids[0, PRESENT:, None])[:, 0]
    return f"{int((shortfall == 0).sum())}/{NEW_TOKENS}, {shortfall.max():.3f}"


def write_gguf(model, path, kind):
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        form = gguf.GGMLQuantizationType[kind if weight.dim() == 2 else "F32"]
        data = gguf.quants.quantize(weight.float().cpu().numpy(), form)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_seconds(program, path, *settings):
    command = [program, "-m", path, "-t", torch.get_num_threads(), "-r", 1, "-o", "json", *settings]
    (result,) = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
    return result["avg_ns"] / 1e9


def add_llama(program, folder, model, timers):
    for kind in ("F32", "Q8_0"):
        if not (path := folder / f"{kind}.gguf").exists():
            write_gguf(model, path, kind)
        run = functools.partial(llama_seconds, program, path)
        timers[f"llama.cpp {kind}"] = (
            lambda run=run: run("-p", 0, "-n", NEW_TOKENS, "-d", PRESENT) / NEW_TOKENS,
            functools.partial(run, "-p", PREFILL, "-n", 0),
        )


@torch.no_grad()
def measure(args, paths):
    model, _ = workloads.build("decoder", args.device)
    prompt = torch.randint(model.config.vocab_size, (PREFILL,)).tolist()
    elements = sum(x.numel() for x in model.parameters() if x.dim() == 2)
    decoders, timers, resident = {}, {}, {}
    # What the first use of a library takes is no package's own.
    token_seconds(braze.load(next(iter(paths.values()))), prompt)
    for variant, path in paths.items():
        # Packages with equal weights would otherwise share them.
        before, decoder = used_bytes(args.device), braze.load(path)
        token_seconds(decoder, prompt)
        resident[variant] = used_bytes(args.device) - before
        del decoder
    for variant, path in paths.items():
        decoder = decoders[variant] = braze.load(path)
        timers[variant] = [functools.partial(f, decoder, prompt) for f in (token_seconds, prefill_seconds)]
    if args.llama_bench:
        add_llama(args.llama_bench, args.folder, model, timers)
    first = next(iter(decoders.values()))
    turns, ceilings = {name: [] for name in timers}, []
    for turn in range(TURNS):
        if turn % 4 == 0:
            ceilings.append(bandwidth(args.device, first))
        for name, functions in timers.items():
            turns[name].append([function() for function in functions])

    ceiling, base = statistics.median(ceilings), next(iter(turns.values()))
    print(f"ceiling {ceiling / 1e9:.1f} GB/s")
    for name, times in turns.items():
        token, prefill = map(statistics.median, zip(*times, strict=True))
        speeds = [statistics.median(b[i] / a[i] for a, b in zip(times, base, strict=True)) for i in (0, 1)]
        line = f"{name:15} token {token * 1e3:6.3f} ms {speeds[0]:4.2f}x"
        line += f"  prefill {prefill * 1e3:7.2f} ms {speeds[1]:4.2f}x"
        if name in decoders:
            rate = elements * BYTES[name.split(":")[0]] / token
            line += f"  read {rate / 1e9:6.1f} GB/s {rate / ceiling:4.0%}"
            line += f"  resident {resident[name] / 1e6:4.0f} MB"
            line += f"  eager {agreement(decoders[name], model, prompt)}"
        print(line)
    for options in ({}, {"temperature": 1.0}, {"top_k": 40, "top_p": 0.9}):
        token = statistics.median(token_seconds(first, prompt, **options) for _ in range(3))
        print(f"{next(iter(decoders))} with {options or 'no sampling'}: token {token * 1e3:.3f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("variants", nargs="*")
    parser.add_argument("--device", default="cpu", choices=DEFAULTS)
    parser.add_argument("--llama-bench", metavar="PROGRAM")
    parser.add_argument("--jobs", type=int, default=1, help="how many packages to make at once")
    parser.add_argument("--only-package", action="store_true", help="make the packages, and time nothing")
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = {
        v: args.folder / f"{args.device}-{v.replace(':', '-')}.brz"
        for v in args.variants or DEFAULTS[args.device]
    }
    with concurrent.futures.ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for job in [
            pool.submit(make_package, args.device, *item) for item in paths.items() if not item[1].exists()
        ]:
            job.result()
    if not args.only_package:
        measure(args, paths)


if __name__ == "__main__":
    main()
