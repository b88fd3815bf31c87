"""braze.package_decoder, and its token loop from Python, the command line and C."""

import concurrent.futures
import copy
import io
import json
import zipfile

import numpy as np
import pytest
import torch
import transformers as hf

import braze
from decoders import CHECKPOINTS, pretrained, prompts, small_decoder
from packages import PREFIX, braze_command, export_mlp, mlp, packaged, run_program, run_without_torch

MAX_LENGTH = 600
PROMPT = [5, 17, 200, 3]


def eager(model, ids, count, **options):
    ids = torch.as_tensor(ids)
    mask = torch.ones_like(ids)
    return model.generate(ids, attention_mask=mask, max_new_tokens=count, do_sample=False, **options).tolist()


def programs(path):
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    return {method["name"]: method["programs"][0] for method in manifest["methods"]}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return small_decoder("llama")


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    return braze.package_decoder(
        model, tmp_path_factory.mktemp("decoder") / "llama.brz", max_length=MAX_LENGTH
    )


@pytest.fixture(scope="module")
def decoder(path):
    return braze.load(path)


# A prompt goes in as pieces of 512 tokens, and a lone token takes another method.
@pytest.mark.parametrize("length", [1, 2, 65, 512, 513, 590])
def test_greedy_tokens_are_eagers(model, decoder, length):
    ids = prompts(1, length)
    assert decoder.generate(ids, max_new_tokens=10).tolist() == eager(model, ids, 10)


def test_the_result_is_like_the_prompt(model, decoder):
    (expected,) = eager(model, [PROMPT], 3)
    assert decoder.generate(PROMPT, max_new_tokens=3) == expected
    assert decoder.generate([PROMPT], max_new_tokens=3) == [expected]
    assert decoder.generate(PROMPT, max_new_tokens=0) == PROMPT
    array = decoder.generate(np.array([PROMPT], np.int32), max_new_tokens=3)
    assert (array.dtype, array.tolist()) == (np.int64, [expected])


def test_rows_stop_and_are_padded_as_in_transformers(model, decoder):
    ids = prompts(2, 5)
    stop = eager(model, ids, 8)[0][7]
    actual = decoder.generate(ids, max_new_tokens=8, stop_ids=[stop])
    assert actual.tolist() == eager(model, ids, 8, eos_token_id=stop)


def test_a_callback_sees_each_token_and_may_stop(decoder):
    seen = []
    result = decoder.generate(
        PROMPT, max_new_tokens=9, on_token=lambda token: seen.append(token) or len(seen) < 4
    )
    assert result == PROMPT + seen == decoder.generate(PROMPT, max_new_tokens=4)
    with pytest.raises(ZeroDivisionError):
        decoder.generate(PROMPT, max_new_tokens=9, on_token=lambda token: token / 0)
    with pytest.raises(ValueError, match="its own callback"):
        decoder.generate(PROMPT, max_new_tokens=9, on_token=lambda _: decoder.generate([1], max_new_tokens=1))
    assert decoder.generate(PROMPT, max_new_tokens=4) == result


@pytest.mark.parametrize(
    "options",
    [{"temperature": 0.7}, {"top_k": 5}, {"top_p": 0.4}, {"temperature": 1.5, "top_k": 9, "top_p": 0.7}],
    ids=str,
)
def test_tokens_are_drawn_as_in_transformers(model, decoder, options):
    draws, warpers = (
        3000,
        {
            "temperature": hf.TemperatureLogitsWarper,
            "top_k": hf.TopKLogitsWarper,
            "top_p": hf.TopPLogitsWarper,
        },
    )
    scores = model(torch.tensor([PROMPT[:1]])).logits[:, -1].detach()
    for name, value in options.items():
        scores = warpers[name](value)(None, scores)
    expected = draws * scores.softmax(-1)[0].cpu().numpy()
    tokens = decoder.generate([PROMPT[:1]] * draws, max_new_tokens=1, seed=1, **options)
    counts = np.bincount([row[-1] for row in tokens], minlength=len(expected))
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_a_seed_repeats_the_draws(decoder):
    def draw(seed):
        return decoder.generate(PROMPT, max_new_tokens=20, temperature=1.0, seed=seed)

    assert draw(7) == draw(7) != draw(8)
    assert draw(None) != draw(None)


def test_threads_take_turns_and_a_copy_has_its_own_cache(decoder):
    rows = prompts(8, 6).tolist()
    expected = [decoder.generate(row, max_new_tokens=20) for row in rows]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda row: decoder.generate(row, max_new_tokens=20), rows)) == expected
    twin = copy.deepcopy(decoder)
    actual = decoder.generate(
        rows[0], max_new_tokens=20, on_token=lambda _: twin.generate(rows[1], max_new_tokens=2)
    )
    assert actual == expected[0]


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([[]], {}, "the prompt is empty"),
        ([1, 211], {}, "token id 211, at position 1 of the prompt, is out of range"),
        ([[1], [-1]], {}, "token id -1"),
        ([1] * 599, {}, "599 tokens and 2 new ones exceed the package's max_length of 600"),
        ([1], {"max_new_tokens": 10**30}, "exceed the package's max_length"),
        ([1], {"max_new_tokens": -1}, "cannot be negative"),
        ([1.5], {}, "must be token ids"),
        ("text", {}, "must be token ids"),
        ([[1], [2, 3]], {}, "differ in length"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"top_k": -2}, "top_k is -2"),
    ],
)
def test_bad_input(decoder, ids, options, message):
    with pytest.raises(ValueError, match=message):
        decoder.generate(ids, **{"max_new_tokens": 2, "on_token": pytest.fail} | options)


def test_what_is_no_decoder():
    with pytest.raises(ValueError, match="package_decoder did not make it"):
        packaged(export_mlp(mlp())).generate([1], max_new_tokens=1)
    with pytest.raises(TypeError, match="not a Sequential"):
        braze.package_decoder(mlp(), io.BytesIO(), max_length=8)
    with pytest.raises(ValueError, match="only 1024 positions"):
        braze.package_decoder(small_decoder("gpt2"), io.BytesIO(), max_length=1025)


def test_there_is_one_copy_of_the_weights_and_none_of_the_cache(model, path):
    found = programs(path)
    assert path.stat().st_size < sum(x.nbytes for x in model.parameters()) + 2**20
    assert found["prefill"]["prepared_bytes"] + found["model"]["prepared_bytes"] < 1024
    assert found["model"]["scratch_bytes"] < MAX_LENGTH * 32 * 4 / 8


def test_without_pytorch(decoder, path, tmp_path):
    expected = decoder.generate(PROMPT, max_new_tokens=5, top_k=9, seed=3)[len(PROMPT) :]
    script = (
        f"import braze; print(braze.load(sys.argv[1]).generate({PROMPT}, max_new_tokens=5, top_k=9, seed=3))"
    )
    assert json.loads(run_without_torch(script, path)) == PROMPT + expected
    np.save(tmp_path / "prompt.npy", np.array([PROMPT]))
    for prompt in (PROMPT, [str(PROMPT)], [tmp_path / "prompt.npy"]):
        printed = braze_command("generate", path, *prompt, "-n", 5, "--top-k", 9, "--seed", 3)
        assert list(map(int, printed.split())) == expected
    assert "the prompt is empty" in braze_command("generate", path, status=1)
    assert "'x7' is not a token id" in braze_command("generate", path, "1,x7", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "gemma", "gemma3_text", "gpt2"])
def test_family(family):
    model, ids = small_decoder(family), prompts(1, 11)
    # It stops by itself.
    model.generation_config.eos_token_id = [210, eager(model, ids, 20)[0][-3]]
    decoder = braze.load(braze.package_decoder(model, io.BytesIO(), max_length=31))
    assert decoder.generate(ids, max_new_tokens=20).tolist() == eager(model, ids, 20)
    assert decoder.generate(ids[:, :3], max_new_tokens=28).tolist() == eager(model, ids[:, :3], 28)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["per row", "per group", "by braze"])
def test_int8(how, tmp_path):
    ao = pytest.importorskip("torchao.quantization")
    model, ids, path = small_decoder("llama"), prompts(1, 11), tmp_path / "int8.brz"
    if how == "by braze":
        braze.package_decoder(model, path, max_length=32, quantize="int8")
    granularity = ao.PerGroup(32) if how == "per group" else ao.PerRow()
    ao.quantize_(model, ao.Int8WeightOnlyConfig(granularity=granularity))
    if how != "by braze":
        braze.package_decoder(model, path, max_length=32)
    assert braze.load(path).generate(ids, max_new_tokens=20).tolist() == eager(model, ids, 20)
    assert all(program["prepared_bytes"] < 1024 for program in programs(path).values())


@pytest.mark.checkpoints
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name, tmp_path):
    model, ids = pretrained(name)
    decoder = braze.load(braze.package_decoder(model, tmp_path / "model.brz", max_length=128))
    assert decoder.generate(ids, max_new_tokens=48) == eager(model, ids, 48)


def test_a_weight_budget_gives_the_same_tokens(path, decoder):
    streaming = braze.load(path, weight_budget="100KiB")
    for prompt in (PROMPT, PROMPT[:1], PROMPT):
        assert streaming.generate(prompt, max_new_tokens=10) == decoder.generate(prompt, max_new_tokens=10)


FROM_C = r"""
#include <braze/generate.h>
#include <stdio.h>

int main(int count, char **words) {
    braze_model *model;
    braze_status status;
    int64_t prompt[] = {5, 17, 200, 3}, ids[6], made;
    if (count != 2 || braze_model_open(words[1], NULL, &model, &status) ||
        braze_model_generate(model, prompt, 4, 6, NULL, ids, &made, &status))
        return 1;
    for (int i = 0; i < made; i++)
        printf("%d ", (int)ids[i]);
    braze_model_destroy(model);
}
"""


def test_from_c(decoder, path, tmp_path):
    flags = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lbraze_runtime"]
    run_program("cc", "-xc", "-", *flags, "-o", tmp_path / "main", input=FROM_C)
    printed = run_program(tmp_path / "main", path)
    assert PROMPT + list(map(int, printed.split())) == decoder.generate(PROMPT, max_new_tokens=6)
