"""ESM-2 in transformers: the reference for both back ends."""

import numpy as np
import torch
from transformers import AutoModel, EsmConfig

from foldline.encoders.esm2.config import HEAD_COUNT

VOCABULARY = "<cls> <pad> <eos> <unk> L A G V S E R T I D P K Q N F Y M H W C X B U Z O . - <null_1> <mask>".split()  # noqa: SIM905


def create_transformers_model(config, weights=None, dtype=torch.float32):
    """Create the model with the published configuration, and with ``weights`` or else random ones."""
    transformers_config = EsmConfig(
        vocab_size=len(VOCABULARY),
        mask_token_id=VOCABULARY.index("<mask>"),
        pad_token_id=VOCABULARY.index("<pad>"),
        hidden_size=config.hidden_size,
        num_hidden_layers=config.layer_count,
        num_attention_heads=HEAD_COUNT,
        intermediate_size=4 * config.hidden_size,
        layer_norm_eps=1e-5,
        position_embedding_type="rotary",
        emb_layer_norm_before=False,
        token_dropout=True,
    )
    model = AutoModel.from_config(transformers_config, add_pooling_layer=False, attn_implementation="sdpa", dtype=dtype)
    if weights is not None:
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                parameter.copy_(torch.tensor(weights[f"esm.{name}"]))
    return model.eval()


@torch.inference_mode()
def encode_with_transformers(model, config, sequence):
    """Return one chain's hidden states as residues × channels, and its attention means as layers × hidden size."""
    attention_outputs = []
    hooks = [
        model.encoder.layer[layer - 1].attention.output.register_forward_pre_hook(
            lambda _, inputs: attention_outputs.append(inputs[0][0, 1:-1].float().mean(dim=0))
        )
        for layer in config.attention_layers
    ]
    tokens = torch.tensor([[VOCABULARY.index(token) for token in ("<cls>", *sequence, "<eos>")]], device=model.device)
    layer_outputs = model(tokens, attention_mask=torch.ones_like(tokens), output_hidden_states=True).hidden_states
    for hook in hooks:
        hook.remove()
    hidden_states = torch.cat([layer_outputs[layer][0, 1:-1] for layer in config.output_layers], dim=1)
    return hidden_states.float().cpu().numpy(), torch.stack(attention_outputs).cpu().numpy()


def compute_cosines(left, right):
    """Return the cosine similarity along the last axis."""
    return (left * right).sum(axis=-1) / np.linalg.norm(left, axis=-1) / np.linalg.norm(right, axis=-1)
