"""Fused CUDA kernels for ESM-2's memory-bound steps. Each reads and writes its tensors once, computing in float32."""

# Triton reads the kernels' annotations, so only their compile-time constants have any.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import torch
import triton
import triton.language as tl

ROTARY_BLOCK_VALUES = 2048


@triton.jit
def _add_and_normalize_kernel(
    residual, update, gain, bias, total, normalized, epsilon, WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr
):
    columns = tl.arange(0, BLOCK_WIDTH)
    mask = columns < WIDTH
    indices = tl.program_id(0).to(tl.int64) * WIDTH + columns
    values = tl.load(residual + indices, mask, other=0.0).to(tl.float32)
    values += tl.load(update + indices, mask, other=0.0).to(tl.float32)
    tl.store(total + indices, values, mask)
    centered = tl.where(mask, values - tl.sum(values) / WIDTH, 0.0)
    standardized = centered * tl.rsqrt(tl.sum(centered * centered) / WIDTH + epsilon)
    scaled = standardized * tl.load(gain + columns, mask).to(tl.float32)
    tl.store(normalized + indices, scaled + tl.load(bias + columns, mask).to(tl.float32), mask)


@triton.jit(do_not_specialize=["token_count"])
def _rotate_kernel(
    heads,
    positions,
    cosines,
    sines,
    token_count,
    HEAD_COUNT: tl.constexpr,
    HALF_SIZE: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    # Each row is one head of a query or a key. A token has 2 * HEAD_COUNT of them, followed by its values.
    rows = tl.program_id(0) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
    tokens = rows // (2 * HEAD_COUNT)
    columns = tl.arange(0, BLOCK_SIZE)[None, :]
    mask = (tokens < token_count)[:, None] & (columns < HALF_SIZE)
    table_indices = tl.load(positions + tokens, tokens < token_count, other=0)[:, None] * HALF_SIZE + columns
    cosine = tl.load(cosines + table_indices, mask)
    sine = tl.load(sines + table_indices, mask)
    low_pointers = heads + (rows + tokens * HEAD_COUNT).to(tl.int64)[:, None] * (2 * HALF_SIZE) + columns
    low = tl.load(low_pointers, mask).to(tl.float32)
    high = tl.load(low_pointers + HALF_SIZE, mask).to(tl.float32)
    tl.store(low_pointers, low * cosine - high * sine, mask)
    tl.store(low_pointers + HALF_SIZE, high * cosine + low * sine, mask)


def add_and_normalize(
    residual: torch.Tensor, update: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Add an update to the residual stream, and apply layer normalization to the sum.

    Parameters
    ----------
    residual, update
        Contiguous tokens × hidden size.
    gain, bias, epsilon
        The layer normalization's parameters.

    Returns
    -------
    total, normalized : torch.Tensor
        The sum, and its normalization.
    """
    token_count, width = residual.shape
    total = torch.empty_like(residual)
    normalized = torch.empty_like(residual)
    _add_and_normalize_kernel[(token_count,)](
        residual, update, gain, bias, total, normalized, epsilon, width, triton.next_power_of_2(width), num_warps=2
    )
    return total, normalized


def apply_rotary_embedding(
    heads: torch.Tensor, positions: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor
) -> None:
    """Apply the rotary position embedding to queries and keys, in place.

    Parameters
    ----------
    heads
        Contiguous tokens × (query, key, value) × heads × head size.
    positions
        Each token's index within its window.
    cosines, sines
        Contiguous positions × half the head size.
    """
    token_count, _, head_count, head_size = heads.shape
    block_size = triton.next_power_of_2(head_size // 2)
    block_heads = ROTARY_BLOCK_VALUES // block_size
    grid = (triton.cdiv(2 * head_count * token_count, block_heads),)
    _rotate_kernel[grid](
        heads, positions, cosines, sines, token_count, head_count, head_size // 2, block_heads, block_size
    )
