"""Model types in which the survey finds no fault, chosen for their different layers and caches."""

from seqconform.conformance.core.results import Dtype

_TRANSFORMERS = (
    *("afmoe", "bart", "bitnet", "bloom", "cohere2", "dbrx", "deepseek_v2", "deepseek_v3"),
    *("deepseek_v32", "diffllama", "exaone4", "gemma3_text", "glm4_moe", "gpt2", "gpt_oss"),
    *("gptj", "granitemoe", "jetmoe", "llama", "longcat_flash", "minicpm3", "mistral"),
    *("mixtral", "modernbert-decoder", "mpt", "olmo3", "phi3", "phimoe", "qwen3_moe", "xglm"),
)
_MLX_DENSE = (
    *("cohere", "falcon_h1", "gemma", "gpt2", "gpt_neox", "lfm2", "llama", "mamba2", "openelm"),
    "plamo2",
)
_MLX_MIXTURES = (
    *("bailing_hybrid", "deepseek_v3", "deepseek_v32", "granitemoehybrid", "kimi_linear"),
    *("llama4_text", "minimax", "mixtral", "qwen3_5", "qwen3_next"),
)


def sound_models(dtype: Dtype) -> dict[str, tuple[str, ...]]:
    """By library. A CPU takes no TF32 products, and MLX's mixtures of experts only float32."""
    mlx = (*_MLX_DENSE, *_MLX_MIXTURES) if dtype == "float32" else _MLX_DENSE
    return {} if dtype == "tf32" else {"transformers": _TRANSFORMERS, "mlx-lm": mlx}
