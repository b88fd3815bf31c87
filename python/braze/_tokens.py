"""Token ids on their way to and from the loop in C."""

import operator
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze import _native
from braze._arrays import is_tensor
from braze._errors import InvalidArgumentError, StructureError

_LARGEST = 2**63 - 1


@dataclass
class Request:
    """The keywords of `Model.generate`."""

    max_new_tokens: int
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop_ids: int | Iterable[int] | None
    on_token: Callable[[int], object] | None


def _as_ids(value: Any, label: str) -> NDArray[np.int64]:
    try:
        ids = np.asarray(value.tolist() if is_tensor(value) else value)
    except ValueError as error:
        raise StructureError(f"the rows of {label} differ in length") from error
    if ids.size and ids.dtype.kind not in "iu":
        raise StructureError(f"{label} must be token ids, which are 64-bit integers, not {ids.dtype} values")
    return ids.astype(np.int64)


def _clamped(number: int) -> int:
    return max(-_LARGEST, min(operator.index(number), _LARGEST))


def generate(model: "_native.Model", ids: Any, request: Request, metadata: dict[str, str]) -> Any:
    prompts = _as_ids(ids, "the prompt")
    if prompts.ndim not in (1, 2):
        raise StructureError(f"the prompt must be a row or rows of ids, but has {prompts.ndim} dimensions")
    if request.top_p is not None and not request.top_p > 0:
        raise InvalidArgumentError(f"top_p is {request.top_p}, but must be above 0")
    stops: Any = request.stop_ids
    stops = (
        None
        if stops is None
        else _as_ids([*stops] if isinstance(stops, Iterable) else stops, "stop_ids").tobytes()
    )
    samples = request.top_k is not None or request.top_p is not None
    temperature = float(samples) if request.temperature is None else request.temperature
    seed = secrets.randbits(64) if request.seed is None else operator.index(request.seed)

    def continue_row(prompt: NDArray[np.int64], count: int, seed: int) -> list[int]:
        row: list[int] = prompt.tolist()

        def receive(token: int) -> bool:
            row.append(token)
            return request.on_token is None or request.on_token(token) is not False

        sampling = (temperature, _clamped(request.top_k or 0), request.top_p or 0.0, seed)
        _native.model_generate(model, prompt.tobytes(), _clamped(count), *sampling, stops, receive)
        return row

    rows = np.atleast_2d(prompts) if prompts.size else prompts.reshape(1, 0)
    # A bad later row is refused before the first is begun.
    for prompt in rows[1:]:
        continue_row(prompt, 0, 0)
    results = [
        continue_row(prompt, request.max_new_tokens, seed + number) for number, prompt in enumerate(rows)
    ]
    width, padding = max(map(len, results)), metadata.get("decoder.pad_id")
    results = [row + [int(padding or row[-1])] * (width - len(row)) for row in results]
    result = results if prompts.ndim == 2 else results[0]
    if is_tensor(ids):
        return ids.long().new_tensor(result)
    return np.array(result, np.int64) if isinstance(ids, np.ndarray) else result
