"""Makes a model run under one of the engines that measure.py lists."""

import os
import sys
import tempfile

INDUCTOR_MODES = {"inductor": None, "inductor_graphs": "reduce-overhead", "inductor_tuned": "max-autotune"}
SUFFIXES = {"live", "dynamic", "warm", "package"}


def export_onnx(model, inputs):
    import torch

    path = os.path.join(tempfile.gettempdir(), "model.onnx")
    torch.onnx.export(model, inputs, path, verbose=False)
    return path


def onnxruntime_session(model, inputs):
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(export_onnx(model, inputs), options)
    names = [x.name for x in session.get_inputs()]
    return lambda *xs: torch.from_numpy(
        session.run(None, {n: x.numpy() for n, x in zip(names, xs, strict=True)})[0]
    )


def openvino_request(model, inputs):
    # Otherwise the import reports to OpenVINO's makers.
    sys.modules["openvino_telemetry"] = None
    import openvino
    import torch

    # By default it computes in bfloat16 where the processor has that.
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = openvino.Core().compile_model(export_onnx(model, inputs), "CPU", settings)
    infer = compiled.create_infer_request().infer
    return lambda *xs: torch.from_numpy(
        infer([x.numpy() for x in xs], share_inputs=True, share_outputs=True)[0]
    )


def loaded_package(model, inputs):
    import torch

    import braze

    path = os.path.join(tempfile.gettempdir(), "model.brz")
    return braze.load(braze.package(torch.export.export(model, inputs), path))


def with_engine(engine, fn, inputs):
    import torch
    import torch._inductor.config

    engine, *suffixes = engine.split("+")
    if engine == "eager":
        return fn
    if engine == "onnxruntime":
        return onnxruntime_session(fn, inputs)
    if engine == "openvino":
        return openvino_request(fn, inputs)
    if "package" in suffixes:
        return loaded_package(fn, inputs)
    dynamic = True if "dynamic" in suffixes else None
    if engine == "dynamo_only":
        return torch.compile(fn, backend="eager", dynamic=dynamic)
    freeze = not torch.is_grad_enabled() and "live" not in suffixes
    if engine in INDUCTOR_MODES:
        torch._inductor.config.freezing = freeze
        return torch.compile(fn, mode=INDUCTOR_MODES[engine], dynamic=dynamic)
    options = {"freeze": freeze} if engine == "braze" else None
    return torch.compile(fn, backend=engine, dynamic=dynamic, options=options)
