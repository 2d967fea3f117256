"""The forward pass of the small networks that read hidden states, for NumPy arrays and PyTorch tensors alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray

# The keys of stored weights, in the order of ResidualNetwork's fields.
ARRAY_KEYS = ("shift", "scale", "first", "convolutions", "last")
STEP_SUFFIX = "*"


@dataclass(frozen=True, eq=False)
class ResidualNetwork:
    """Standardization, a linear layer, residual dilated convolutions over the rows, and a linear output layer.

    Without convolutions it is a multilayer perceptron. The last row of each weight matrix is its bias.

    Parameters
    ----------
    shift, scale
        Inputs are standardized as ``(inputs - shift) * scale``.
    first
        (Inputs + 1) × width.
    convolutions
        Levels × (3 width + 1) × width. Level ``k`` has kernel size 3 and dilation ``2**k``.
    last
        (Width + 1) × outputs.
    """

    shift: Any
    scale: Any
    first: Any
    convolutions: Any
    last: Any

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> Self:
        """Read a network from named arrays.

        Parameters
        ----------
        arrays
            The weights. A quantized array has its step sizes under its key followed by ``*``.
        prefix
            What precedes each of ``ARRAY_KEYS``.

        Returns
        -------
        ResidualNetwork
            The network, dequantized.
        """
        return cls(*(arrays[prefix + key] * arrays.get(prefix + key + STEP_SUFFIX, 1) for key in ARRAY_KEYS))

    @cached_property
    def _input_layer(self) -> tuple[Any, Any]:
        """The first layer's weight and bias with the standardization folded in, which saves a copy of the inputs."""
        weight = self.first[:-1] * self.scale[:, None]
        return weight, self.first[-1] - self.shift @ weight

    def __call__(self, inputs: Any, chain_indices: Any = None) -> Any:
        """Compute the logits.

        Parameters
        ----------
        inputs
            Rows × inputs, of the same array library as the weights.
        chain_indices
            The chain of each row, if there are several. Convolutions do not cross from one chain to the next.

        Returns
        -------
        numpy.ndarray or torch.Tensor
            Rows × outputs.
        """
        weight, bias = self._input_layer
        width = len(bias)
        hidden = inputs @ weight
        hidden += bias
        for level, kernel in enumerate(self.convolutions):
            dilation = 2**level
            activations = hidden.clip(min=0)
            from_previous = activations[:-dilation] @ kernel[:width]
            from_next = activations[dilation:] @ kernel[2 * width : -1]
            if chain_indices is not None:
                is_same_chain = (chain_indices[dilation:] == chain_indices[:-dilation])[:, None]
                from_previous *= is_same_chain
                from_next *= is_same_chain
            hidden += activations @ kernel[width : 2 * width] + kernel[-1]
            hidden[dilation:] += from_previous
            hidden[:-dilation] += from_next
        return hidden.clip(min=0) @ self.last[:-1] + self.last[-1]
