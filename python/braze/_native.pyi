"""The C extension. Its graph functions are those of braze/compiler.h, and its model functions of model.h."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict, TypeVar, final

from braze._errors import Origins
from braze._host import Host

_Result = TypeVar("_Result")

@final
class Graph: ...

@final
class Program: ...

@final
class Prepared: ...

@final
class Plan: ...

@final
class Offload: ...

@final
class Model: ...

@final
class Method: ...

# Address, dtype, sizes, strides in elements, whether it is on the GPU.
View: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...], bool]
Pairs: TypeAlias = tuple[tuple[str, str], ...]

# Dtype, sizes, strides, offset, base.
Type: TypeAlias = tuple[int, list[int], list[int], int, int]

# Device, stream, TF32 in matmuls, TF32 in convolutions, deterministic.
GpuSettings: TypeAlias = tuple[int, int, bool, bool, bool]

class Report(TypedDict):
    cache_hit: bool
    cache_miss_reason: str | None
    target: str
    kernels: int
    library_calls: int
    prepare_kernels: int
    scratch_bytes: int
    peak_bytes: int
    prepared_bytes: int
    fallback_calls: list[int]
    program_id: int
    listing: bytes

BRAZE_VERSION: str
MAX_RANK: int
OPAQUE: int
DTYPE_NAMES: list[str]
DEVICE_BEST: int
DEVICE_CPU: int
DEVICE_GPU: int
INVALID_ARGUMENT: int
IO_FAILED: int
UNSUPPORTED: int
OUT_OF_MEMORY: int
INDEX_OUT_OF_RANGE: int
DIVISION_BY_ZERO: int
SIZE_ADD: int
SIZE_MULTIPLY: int
SIZE_FLOOR_DIVIDE: int
SIZE_MODULO: int
SIZE_MINIMUM: int
SIZE_MAXIMUM: int
ARGUMENT_DTYPE: int
ARGUMENT_SIZE: int
ARGUMENT_TENSOR: int
FORM_IR: int
FORM_SCHEDULE: int
FORM_SOURCE: int
FORM_OBJECTS: int
MARK_AFTER_FORWARD: int
MARK_BACKWARD: int
MARK_WANTED: int
MARK_STATIC: int
MARK_OVERWRITTEN: int
MARK_SAVE: int
MARK_RECOMPUTE: int
FATE_UNUSED: int
FATE_COMPUTED: int
FATE_QUANTIZED: int
INPUT_OPAQUE: int
INPUT_MUTATED: int
INPUT_FROZEN: int
INPUT_VERSIONED: int
EXTENT_SYMBOLIC: int
EXTENT_UNGUARDED: int

def operator_is_native(name: str, /) -> bool: ...
def profile_start() -> None: ...
def profile_stop(wanted: bool, /) -> bytes: ...
def observe_steps(
    observer: Callable[[str | None], None], function: Callable[..., _Result], args: tuple[object, ...], /
) -> _Result:
    """Calls the function. The observer gets the name of each step that runs meanwhile, and None after it."""

def compare(actual: View, expected: View, exact: View | None, /) -> str | None:
    """The difference in words, or None. All three are on the CPU."""

def graph_create() -> Graph: ...
def graph_constant(graph: Graph, value: int, /) -> int: ...
def graph_symbol(
    graph: Graph, minimum: int, maximum: int, example: int, real: bool, late: bool, read_back: bool, /
) -> int: ...
def graph_size(graph: Graph, op: int, left: int, right: int, /) -> int: ...
def graph_real(graph: Graph, value: float, /) -> int: ...
def graph_function(graph: Graph, name: str, /, *operands: int) -> int: ...
def graph_input(graph: Graph, type: Type, frozen: bool, /) -> int: ...
def graph_call(
    graph: Graph,
    name: str,
    argument_names: list[str],
    arguments: list[object],
    results: list[Type],
    defines_symbols: bool,
    on_gpu: bool,
    source: str | None,
    /,
) -> int:
    """An argument is opaque unless it is None, a number, a string, a list or (ARGUMENT_..., handle)."""

def graph_seed(graph: Graph, /) -> bool:
    """Whether the graph has a use for a seed, which is then its last input."""

def graph_output(graph: Graph, value: int, /) -> None: ...
def graph_cut(
    graph: Graph,
    origins: Origins,
    target: str | None,
    marks: bytes,
    quantization: tuple[int, int, bool, bool],
    /,
) -> tuple[bytes, bytes, bytes, bytes, int, int]:
    """The arrays and the byte counts of a braze_cut."""

def graph_release_inputs(graph: Graph, /) -> None: ...
def graph_keep_sum_order(graph: Graph, /) -> None: ...
def graph_compile(
    graph: Graph,
    origins: Origins,
    fallback: bool,
    target: str | None,
    deterministic: bool,
    phase_ended: Callable[[str], None],
    /,
) -> tuple[Program, Report]: ...
def graph_describe(
    graph: Graph, origins: Origins, form: int, target: str | None, deterministic: bool, /
) -> bytes: ...
def plan_create(
    code: Program | Graph,
    inputs: list[tuple[int, int]],
    symbol_names: tuple[str, ...],
    output_count: int,
    fallback: bool,
    /,
) -> Plan:
    """A graph is interpreted. Each input is its INPUT_... flags and its bytes or an EXTENT_... value."""

def plan_run(
    plan: Plan, host: Host, inputs: list[object], values: dict[str, object], gpu: GpuSettings = ..., /
) -> list[object]:
    """Empties `inputs`. `values` has the symbols by name, and fallback calls add the late ones to it."""

def gpu_use_allocator(allocate: Callable[[int, int], int], free: Callable[[int], None], /) -> None:
    """Comes before any run on a GPU. `allocate` takes bytes and a stream, and returns an address."""

def offload_create(gpu: int, budget: int, /) -> Offload:
    """While it lives, every run streams the inputs that lie in its memory."""

def offload_allocate(offload: Offload, size: int, /) -> int: ...
def offload_measure(offload: Offload, /) -> tuple[int, int, int]: ...
def parse_bytes(text: str, /) -> int: ...
def package(
    programs: tuple[tuple[str, bytes, tuple[str, ...], Pairs], ...],
    destination: bytes | Callable[[bytes], None],
    metadata: Pairs,
    weights: bool,
    project: tuple[Any, ...] | None,
    deterministic: bool,
    record: Callable[[bytes], None],
    quantize: str | None,
    single_copy: bool,
    schemas: tuple[str, ...],
    /,
) -> None:
    """A program is its method, path, targets and metadata. A project is as braze_project."""

def load_operators(path: bytes, /) -> None: ...
def model_open(
    source: bytes, is_path: bool, device: int, gpu: int, threads: int, budget: int, /
) -> Model: ...
def model_clone(model: Model, /) -> Model: ...
def model_generate(
    model: Model,
    prompt: bytes,
    max_new_tokens: int,
    temperature: float,
    top_k: int,
    top_p: float,
    seed: int,
    stop_ids: bytes | None,
    on_token: Callable[[int], bool],
    /,
) -> None: ...
def model_manifest(model: Model, /) -> bytes: ...
def model_method(model: Model, name: str, /) -> tuple[Method, str, int]:
    """The method, which lives only as long as the model, with its target and its GPU or -1."""

def method_call(
    method: Method, inputs: tuple[Any, ...], dlpack: bool = ..., threads: int = ..., gpu: GpuSettings = ..., /
) -> list[Any] | None:
    """Takes plain NumPy arrays and scalars, and if `dlpack` is given also Views. Returns None for any other.

    Outputs are DLPack capsules or arrays. With `gpu` they stay there.
    """

def method_set_weights(
    method: Method, weights: tuple[tuple[str, View], ...], complete: bool, borrow: bool, /
) -> None: ...
