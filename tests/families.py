"""Hugging Face and timm families, each shrunk to a few thousand random weights."""

import functools

import timm
import torch
import transformers as hf
from torch import nn
from torch.utils import _pytree as pytree

BATCH, LENGTH, VOCABULARY, PIXELS = 2, 12, 99, 32


def _each(value, names):
    return dict.fromkeys(names.split(), value)


# A configuration takes those of these that it has.
SMALL = (
    _each(32, "hidden_size d_model n_embd dim embedding_size projection_dim word_embed_proj_dim")
    | _each(32, "pooler_hidden_size")
    | _each(48, "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner")
    | _each(16, "moe_intermediate_size shared_expert_intermediate_size")
    | _each(1, "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers")
    | _each(1, "num_decoder_layers")
    | _each(4, "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads")
    | _each(4, "num_experts num_local_experts n_routed_experts")
    | _each(2, "num_key_value_heads num_experts_per_tok")
    | _each(8, "head_dim d_kv patch_size")
    | _each(64, "max_position_embeddings n_positions")
    | _each(1, "pad_token_id bos_token_id decoder_start_token_id")
    | {"eos_token_id": 2, "vocab_size": VOCABULARY, "image_size": PIXELS, "use_cache": False}
)


def small_config(config_class, changes):
    default = config_class()
    settings = {key: value for key, value in SMALL.items() if key in default.to_dict()} | changes
    for name in config_class.sub_configs:
        part = getattr(default, name, None)
        if isinstance(part, hf.PretrainedConfig) and isinstance(changes.get(name, {}), dict):
            settings[name] = small_config(type(part), changes.get(name, {}))
    return config_class(**settings)


def text():
    mask = torch.ones(BATCH, LENGTH, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": torch.randint(3, VOCABULARY, (BATCH, LENGTH)), "attention_mask": mask}


def answer():
    return {"decoder_input_ids": torch.randint(3, VOCABULARY, (BATCH, 5))}


def translation():
    return text() | answer()


def image():
    return {"pixel_values": torch.randn(BATCH, 3, PIXELS, PIXELS)}


def captioned_image():
    return text() | image()


def illustrated_text():
    """Token 0 stands for each of the image's patches."""
    patches = torch.zeros(BATCH, 16, dtype=torch.int64)
    return {"input_ids": torch.cat([patches, text()["input_ids"]], 1)} | image()


def video():
    return {"pixel_values": torch.randn(BATCH, 4, 3, PIXELS, PIXELS)}


def waveform():
    return {"input_values": torch.randn(BATCH, 200)}


def mono_waveform():
    return {"input_values": torch.randn(BATCH, 1, 64)}


def spectrogram():
    return {"input_values": torch.randn(BATCH, 24, 16)}


def speech():
    return {"input_features": torch.randn(BATCH, 16, 24)} | answer()


class Tensors(nn.Module):
    """Gives every tensor that the model returns, in one tuple."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        outputs = self.model(**inputs) if isinstance(inputs, dict) else self.model(inputs)
        return tuple(x for x in pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor))


@torch.no_grad()
def _enliven(model):
    """Initial weights are so small, and so many are zero, that a wrong layer would not show."""
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.05)
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.add_(torch.rand_like(buffer), alpha=0.2)
    return Tensors(model).eval().requires_grad_(False)


def _hugging_face(name, inputs, **changes):
    def build():
        model = getattr(hf, name)
        return _enliven(model(small_config(model.config_class, changes))), inputs()

    return build


def _timm(name, **changes):
    """`name` is that of a class or of a registered variant."""

    def build():
        model = getattr(timm.models, name)(num_classes=10, **changes)
        return _enliven(model), image()["pixel_values"]

    return build


_text = functools.partial(_hugging_face, inputs=text)
_translation = functools.partial(_hugging_face, inputs=translation)
_image = functools.partial(_hugging_face, inputs=image)
_captioned = functools.partial(_hugging_face, inputs=captioned_image)
_HALF_SLIDING = {
    "num_hidden_layers": 2,
    "sliding_window": 4,
    "layer_types": ["sliding_attention", "full_attention"],
}
_WAVE_ENCODER = {
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_TWO_STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}

# By kind, then by name: a function that gives the model and its one argument.
KINDS = {
    "Text encoders": {
        "bert": _text("BertForMaskedLM"),
        "roberta": _text("RobertaForSequenceClassification"),
        "distilbert": _text("DistilBertModel"),
        "albert": _text("AlbertModel"),
        "deberta_v2": _text(
            "DebertaV2Model", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
        ),
        "mpnet": _text("MPNetModel"),
        "modernbert": _text(
            "ModernBertModel", num_hidden_layers=2, local_attention=4, cls_token_id=1, sep_token_id=2
        ),
        "convbert": _text("ConvBertModel"),
        "funnel": _text("FunnelModel", block_sizes=[1, 1], d_head=8),
        "fnet": _hugging_face("FNetModel", lambda: {"input_ids": text()["input_ids"]}),
        "xlnet": _text("XLNetModel", d_head=8, use_mems_eval=False),
    },
    "Decoders": {
        "gpt2": _text("GPT2LMHeadModel"),
        "llama": _text("LlamaForCausalLM"),
        "qwen3": _text("Qwen3ForCausalLM"),
        "gemma2": _text("Gemma2ForCausalLM", **_HALF_SLIDING),
        "phi3": _text("Phi3ForCausalLM"),
        "gpt_neox": _text("GPTNeoXForCausalLM"),
        "gptj": _text("GPTJForCausalLM", rotary_dim=4),
        "opt": _text("OPTForCausalLM"),
        "bloom": _text("BloomForCausalLM"),
        "falcon": _text("FalconForCausalLM"),
    },
    "Encoder-decoders": {
        "t5": _translation("T5ForConditionalGeneration"),
        "bart": _translation("BartForConditionalGeneration"),
        "longt5": _translation(
            "LongT5ForConditionalGeneration",
            local_radius=3,
            global_block_size=4,
            encoder_attention_type="transient-global",
        ),
        "m2m_100": _translation("M2M100ForConditionalGeneration"),
    },
    "Mixtures of experts": {
        "mixtral": _text("MixtralForCausalLM"),
        "qwen2_moe": _text("Qwen2MoeForCausalLM"),
        "deepseek_v3": _text(
            "DeepseekV3ForCausalLM",
            **_each(8, "kv_lora_rank q_lora_rank qk_rope_head_dim qk_nope_head_dim v_head_dim"),
            num_key_value_heads=4,
            first_k_dense_replace=0,
            n_group=2,
            topk_group=1,
        ),
        "llama4": _text("Llama4ForCausalLM", intermediate_size_mlp=48, attention_chunk_size=4),
        "gpt_oss": _text("GptOssForCausalLM"),
    },
    "State-space and recurrent": {
        "mamba": _text("MambaForCausalLM", state_size=4, intermediate_size=64),
        "mamba2": _text("Mamba2ForCausalLM", state_size=4, num_heads=8, n_groups=2, chunk_size=8),
        "rwkv": _text("RwkvForCausalLM", num_hidden_layers=2, attention_hidden_size=32),
        "qwen3_next": _text(
            "Qwen3NextForCausalLM",
            **_each(8, "linear_key_head_dim linear_value_head_dim"),
            **_each(2, "linear_num_key_heads linear_num_value_heads num_hidden_layers"),
            layer_types=["linear_attention", "full_attention"],
        ),
        "recurrent_gemma": _text(
            "RecurrentGemmaForCausalLM",
            lru_width=32,
            num_hidden_layers=2,
            block_types=["recurrent", "attention"],
        ),
        "lfm2": _text("Lfm2ForCausalLM", num_hidden_layers=2, layer_types=["conv", "full_attention"]),
    },
    "Vision transformers": {
        "vit": _image("ViTForImageClassification"),
        "dinov2": _image("Dinov2Model", image_size=48),
        "beit": _image("BeitModel", use_relative_position_bias=True),
        "swin": _image(
            "SwinModel", patch_size=4, embed_dim=16, depths=[2, 1], num_heads=[2, 2], window_size=4
        ),
        "segformer": _image(
            "SegformerForSemanticSegmentation",
            **_TWO_STAGES,
            num_encoder_blocks=2,
            num_attention_heads=[1, 2],
            decoder_hidden_size=16,
        ),
        "yolos": _image("YolosForObjectDetection", image_size=[48, 64], num_detection_tokens=5),
        "videomae": _hugging_face("VideoMAEModel", video, num_frames=4),
        "timm_eva02": _timm("eva02_tiny_patch14_224", img_size=PIXELS, patch_size=8, depth=1, embed_dim=48),
        "timm_xcit": _timm("xcit_nano_12_p8_224", img_size=PIXELS, depth=1, embed_dim=32, cls_attn_layers=1),
        "timm_swinv2": _timm(
            "swinv2_tiny_window8_256",
            img_size=PIXELS,
            window_size=4,
            embed_dim=16,
            depths=(2,),
            num_heads=(2,),
        ),
        "timm_volo": _timm("VOLO", img_size=PIXELS, layers=(1, 1), embed_dims=(16, 32), num_heads=(2, 2)),
        "deformable_detr": _image(
            "DeformableDetrForObjectDetection",
            backbone_config=hf.ResNetConfig(**_TWO_STAGES, embedding_size=8, out_indices=[1, 2]),
            num_feature_levels=2,
            decoder_layers=2,
            num_queries=5,
        ),
    },
    "Convolutional": {
        "resnet": _image("ResNetForImageClassification", **_TWO_STAGES),
        "convnext_v2": _image("ConvNextV2Model", **_TWO_STAGES, num_stages=2, patch_size=4),
        "poolformer": _image("PoolFormerModel", **_TWO_STAGES, num_encoder_blocks=2),
        "timm_efficientnet": _timm("test_efficientnet", pad_type="same"),
        "timm_nfnet": _timm("test_nfnet"),
        "timm_densenet": _timm("densenet121", growth_rate=8, block_config=(2, 2)),
    },
    "Audio": {
        "whisper": _hugging_face(
            "WhisperForConditionalGeneration", speech, num_mel_bins=16, max_source_positions=12
        ),
        "wav2vec2": _hugging_face("Wav2Vec2ForCTC", waveform, **_WAVE_ENCODER),
        "wavlm": _hugging_face("WavLMModel", waveform, **_WAVE_ENCODER),
        "ast": _hugging_face("ASTModel", spectrogram, max_length=24, num_mel_bins=16),
        "dac": _hugging_face(
            "DacModel",
            mono_waveform,
            **_each(8, "encoder_hidden_size decoder_hidden_size codebook_size"),
            downsampling_ratios=[4],
            n_codebooks=2,
        ),
    },
    "Multimodal": {
        "clip": _captioned("CLIPModel"),
        "siglip": _captioned("SiglipModel"),
        "blip": _captioned("BlipForImageTextRetrieval", image_text_hidden_size=16),
        "llava": _hugging_face(
            "LlavaForConditionalGeneration", illustrated_text, image_token_index=0, vision_feature_layer=-1
        ),
        "owlvit": _captioned("OwlViTForObjectDetection"),
    },
}
FAMILIES = {name: build for families in KINDS.values() for name, build in families.items()}
