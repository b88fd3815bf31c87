"""Pipelines with int8 weights, under each of diffusers' ways to offload and under Braze's."""

import pytest
import torch

import braze
from support import default_device

accelerate = pytest.importorskip("accelerate")
diffusers = pytest.importorskip("diffusers")
quantization = pytest.importorskip("torchao.quantization")

NO_TEXT = {"text_encoder": None, "tokenizer": None}
STREAM = {"use_stream": True}
GROUPS = {
    "": {},
    "-non_blocking": {"non_blocking": True},
    "-stream": STREAM,
    "-stream-record": STREAM | {"non_blocking": True, "record_stream": True},
}


def autoencoder():
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8] * 4,
        norm_num_groups=4,
        shift_factor=0.1,
    )


def flux():
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=32,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        axes_dims_rope=(8, 12, 12),
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipeline = diffusers.FluxPipeline(
        scheduler, autoencoder(), **NO_TEXT, text_encoder_2=None, tokenizer_2=None, transformer=transformer
    )
    return pipeline, transformer, {"prompt_embeds": (1, 16, 32), "pooled_prompt_embeds": (1, 32)}


def stable_diffusion():
    unet = diffusers.UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        autoencoder(),
        **NO_TEXT,
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    return pipeline, unet, {"prompt_embeds": (1, 16, 32), "negative_prompt_embeds": (1, 16, 32)}


def place(pipeline, denoiser, offload, device):
    level, dash, variant = offload.partition("-")
    if offload == "none":
        pipeline.to(device)
    elif offload == "model":
        pipeline.enable_model_cpu_offload(device=device)
    elif offload == "sequential" and device.type == "cpu":
        # The pipeline would ask for "cpu:0", which accelerate takes for another device.
        for part in (denoiser, pipeline.vae):
            accelerate.cpu_offload(part, device)
    elif offload == "sequential":
        pipeline.enable_sequential_cpu_offload(device=device)
    elif offload == "braze":
        braze.offload(denoiser, device=device, budget="320KiB")
        pipeline.to(device)
    else:
        pipeline.vae.to(device)
        denoiser.enable_group_offload(
            device, offload_type=f"{level}_level", num_blocks_per_group=1, **GROUPS[dash + variant]
        )


def painter(family, offload, device):
    """Returns the denoiser, and a function that makes an image."""
    torch.manual_seed(0)
    with torch.device("cpu"):
        pipeline, denoiser, shapes = family()
        prompts = {name: torch.randn(shape).to(device) for name, shape in shapes.items()}
        quantization.quantize_(denoiser, quantization.Int8WeightOnlyConfig(set_inductor_config=False))
        pipeline.set_progress_bar_config(disable=True)
        place(pipeline, denoiser, offload, device)

    def paint():
        generator = torch.Generator().manual_seed(0)
        return pipeline(
            **prompts, height=256, width=256, num_inference_steps=3, generator=generator, output_type="np"
        ).images

    return denoiser, paint


@pytest.fixture
def device():
    """diffusers expects to make its tensors on the CPU."""
    chosen = default_device()
    torch.set_default_tensor_type(torch.FloatTensor)
    yield chosen
    torch.set_default_tensor_type(torch.empty(0, device=chosen).type())


def cases():
    groups = [level + variant for level in ("leaf", "block") for variant in GROUPS]
    for offload in ("braze", "none", "model", "sequential", *groups):
        for family in (flux, stable_diffusion):
            is_quick = family is flux and offload == "braze"
            yield pytest.param(family, offload, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("family", "offload"), list(cases()))
def test_the_image_is_the_uncompiled_one(family, offload, device, graphs):
    if device.type == "cpu" and "stream" in offload:
        pytest.skip("streams need a GPU")
    try:
        expected = painter(family, "none" if offload == "braze" else offload, device)[1]()
    except (RuntimeError, TypeError, NotImplementedError) as error:
        pytest.xfail(f"diffusers {diffusers.__version__} fails with no compiler: {error}")
    whole = offload in ("none", "braze")

    def compiled_images(backend, method="compile"):
        torch.compiler.reset()
        denoiser, paint = painter(family, offload, device)
        getattr(denoiser, method)(backend=backend, fullgraph=whole)
        with torch._dynamo.config.patch(recompile_limit=1000):
            return [paint(), paint()]

    try:
        images = compiled_images("braze")
    except RuntimeError as error:
        try:
            compiled_images("eager")
        except type(error) as upstream:
            if str(upstream).splitlines()[0][:40] == str(error).splitlines()[0][:40]:
                images = compiled_images("braze", "compile_repeated_blocks")
                torch.testing.assert_close(images, [expected] * 2, rtol=0, atol=1e-3)
                pytest.xfail(f"torch {torch.__version__} fails with no compiler behind Dynamo: {upstream}")
        raise
    torch.testing.assert_close(images, [expected] * 2, rtol=0, atol=1e-3)
    assert len(graphs()) == 1 if whole else graphs()
