"""Exports a transformers language model as the methods that src/runtime/model/generate.c calls."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from transformers.cache_utils import Cache, StaticLayer

from braze import _sampling

# Longer prompts are taken in pieces, which bounds the scratch memory.
_LONGEST_PREFILL = 512
# Below this, export has no example length to spare, and tokens go in one by one.
_SHORTEST_PREFILL = 4


class _State(nn.Module):
    """What passes from one call to the next. It stays on the device."""

    position: Tensor
    token: Tensor
    seed: Tensor
    top_k: Tensor
    temperature: Tensor
    top_p: Tensor
    logits: Tensor

    def __init__(self, logits: Tensor) -> None:
        super().__init__()
        for name in ("position", "token", "seed", "top_k"):
            self.register_buffer(name, logits.new_zeros((), dtype=torch.int64))
        for name in ("temperature", "top_p"):
            self.register_buffer(name, logits.new_zeros((), dtype=torch.float32))
        self.register_buffer("logits", logits.new_zeros(logits.shape[-1], dtype=torch.float32))

    def begin(self, integers: Tensor, reals: Tensor) -> None:
        for buffer, value in zip((self.position, self.token, self.seed, self.top_k), integers, strict=True):
            buffer.copy_(value)
        self.temperature.copy_(reals[0])
        self.top_p.copy_(reals[1])

    def keep_top_k(self) -> None:
        self.logits.copy_(_sampling.keep_top_k(self.logits, self.top_k))

    def keep_top_p(self) -> None:
        self.logits.copy_(_sampling.keep_top_p(self.logits, self.temperature, self.top_p))

    def pick_greedily(self, ids: Tensor) -> None:
        self._record(self.logits.argmax(), ids)

    def pick_at_random(self, ids: Tensor) -> None:
        self._record(_sampling.sample(self.logits, self.temperature, self.seed, self.position), ids)

    def _record(self, token: Tensor, ids: Tensor) -> None:
        self.token.copy_(token)
        ids.index_copy_(0, self.position[None], token[None])


class _StateMethod(nn.Module):
    def __init__(self, state: _State, function: Callable[..., None]) -> None:
        super().__init__()
        self.state, self.function = state, function

    def forward(self, *args: Tensor) -> None:
        self.function(self.state, *args)


class _Layer(StaticLayer):  # type: ignore[no-untyped-call]
    """Holds every position, even under a sliding window: attention skips what the mask hides."""

    def __init__(self, keys: Tensor, values: Tensor, position: Tensor, visible: int) -> None:
        super().__init__(keys.shape[2])
        self.stored, self.cumulative_length, self.visible = (keys, values), position, visible
        self.is_initialized = True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        rows = torch.arange(key_states.shape[2], device=key_states.device) + self.cumulative_length
        keys, values = self.stored
        keys.index_copy_(2, rows, key_states)
        values.index_copy_(2, rows, value_states)
        return keys[:, :, : self.visible], values[:, :, : self.visible]

    def get_mask_sizes(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        return self.visible, 0


def _run(model: nn.Module, ids: Tensor, cache: Cache) -> Tensor:
    parameters = inspect.signature(model.forward).parameters
    arguments: dict[str, Any] = {"cache" if "cache" in parameters else "past_key_values": cache}
    if "logits_to_keep" in parameters:
        arguments["logits_to_keep"] = 1
    logits: Tensor = model(ids, use_cache=True, **arguments)[0]
    return logits[0, -1]


class _Forward(nn.Module):
    """With no arguments, takes the state's token. Otherwise takes `ids`, which end at position `end`."""

    def __init__(self, model: Any, max_length: int) -> None:
        super().__init__()
        self.model, self.max_length, self.cache = model, max_length, nn.Module()
        probe: Any = transformers.DynamicCache(config=model.config)
        device = next(model.parameters()).device
        self.state = _State(_run(model, torch.zeros((1, 1), dtype=torch.int64, device=device), probe))
        self.layer_count = len(probe.layers)
        for number, layer in enumerate(probe.layers):
            if (
                type(layer).__name__ not in ("DynamicLayer", "DynamicSlidingWindowLayer")
                or layer.keys is None
            ):
                raise ValueError(
                    f"layer {number} of {type(model).__name__} keeps a {type(layer).__name__}, "
                    "and package_decoder takes only layers that cache keys and values"
                )
            for name in ("keys", "values"):
                _, heads, _, depth = (row := getattr(layer, name)).shape
                self.cache.register_buffer(f"{name}_{number}", row.new_zeros(1, heads, max_length, depth))

    def forward(self, ids: Tensor | None = None, end: int | None = None) -> None:
        state, stored = self.state, self.cache.get_buffer
        ids = state.token.view(1, 1) if ids is None else ids
        end = self.max_length if end is None else end
        layers = [
            _Layer(stored(f"keys_{i}"), stored(f"values_{i}"), state.position, end)
            for i in range(self.layer_count)
        ]
        state.logits.copy_(_run(self.model, ids, Cache(layers=layers)))  # type: ignore[arg-type]
        # Generation never gets as far, but `braze bench` may call for ever.
        state.position.copy_((state.position + ids.shape[1]) % self.max_length)


def _check(model: Any, max_length: int) -> None:
    generates = isinstance(model, transformers.GenerationMixin)
    if not generates or model.config.is_encoder_decoder:
        raise TypeError(
            f"package_decoder takes a causal language model of transformers, not a {type(model).__name__}"
        )
    if operator.index(max_length) < 2:
        raise ValueError(f"max_length is {max_length}, but a prompt and a new token need at least 2")
    config = model.config.get_text_config(decoder=True)
    positions = getattr(config, "max_position_embeddings", max_length)
    if max_length > positions and not getattr(config, "rope_parameters", None):
        raise ValueError(f"max_length is {max_length}, but the model has only {positions} positions")


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training


def export_methods(model: Any, max_length: int) -> tuple[dict[str, ExportedProgram], dict[str, str]]:
    """The package's methods, and its metadata."""
    _check(model, max_length)
    with _evaluating(model):
        methods = _export(model, max_length)
    settings = model.generation_config
    stop_ids = [settings.eos_token_id] if isinstance(settings.eos_token_id, int) else settings.eos_token_id
    metadata = {
        "decoder.max_length": str(max_length),
        "decoder.prefill_length": str(min(_LONGEST_PREFILL, max_length - 1) if "prefill" in methods else 1),
        "decoder.vocabulary": str(model.get_input_embeddings().weight.shape[0]),
        "decoder.stop_ids": ",".join(map(str, stop_ids or ())),
        "decoder.pad_id": "" if settings.pad_token_id is None else str(settings.pad_token_id),
    }
    return methods, metadata


def _export(model: nn.Module, max_length: int) -> dict[str, ExportedProgram]:
    forward = _Forward(model, max_length)
    state, device = forward.state, forward.state.logits.device
    ids = torch.zeros(max_length, dtype=torch.int64, device=device)
    settings = (torch.zeros(4, dtype=torch.int64, device=device), torch.ones(2, device=device))
    methods = {"model": torch.export.export(forward, ())}
    # The last position is never filled, so the prefix that attention sees is never the whole cache.
    longest = min(_LONGEST_PREFILL, max_length - 1)
    if longest >= _SHORTEST_PREFILL:
        length = min(longest - 1, 64)
        methods["prefill"] = torch.export.export(
            forward, (ids[None, :length].clone(), length + 1), dynamic_shapes=({1: Dim.DYNAMIC}, Dim.DYNAMIC)
        )
    for function, args in (
        (_State.begin, settings),
        (_State.keep_top_k, ()),
        (_State.keep_top_p, ()),
        (_State.pick_greedily, (ids,)),
        (_State.pick_at_random, (ids,)),
    ):
        methods[function.__name__] = torch.export.export(_StateMethod(state, function), args)
    return methods
