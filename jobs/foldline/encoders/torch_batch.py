"""Hidden states that stay on a PyTorch device."""

import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import embedding_bag

from foldline.encoders.batch import EncodedBatch, RowSelection
from foldline.encoders.network import ARRAY_KEYS, ResidualNetwork
from foldline.schemas.arrays import Float32Array, Int64Array
from foldline.schemas.proteins import compute_offsets, expand_intervals

Method = TypeVar("Method", bound=Callable[..., Any])

_device_constants: dict[tuple[int, torch.device], Any] = {}


def copy_to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy an array to a device without waiting for the kernels that are queued there.

    Parameters
    ----------
    array
        The array to copy.
    device
        The destination.

    Returns
    -------
    torch.Tensor
        A tensor of the same type and shape.
    """
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _get_device_constant(constant: Float32Array | ResidualNetwork, device: torch.device) -> Any:
    """Return a device's copy of a matrix or a network. The copy is freed when ``constant`` is."""
    key = (id(constant), device)
    if key not in _device_constants:
        if isinstance(constant, ResidualNetwork):
            arrays = [getattr(constant, name) for name in ARRAY_KEYS]
            _device_constants[key] = ResidualNetwork(*(_create_float_tensor(array, device) for array in arrays))
        else:
            _device_constants[key] = _create_float_tensor(constant, device)
        weakref.finalize(constant, _device_constants.pop, key, None)
    return _device_constants[key]


def _create_float_tensor(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32, device=device)


def _fall_back_to_host(method: Method) -> Method:
    """Run ``EncodedBatch``'s NumPy implementation of a method when the device is out of memory."""

    @wraps(method)
    def call_method(self: "TorchEncodedBatch", *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except torch.OutOfMemoryError:
            host_batch = EncodedBatch(self.offsets, self.get_hidden_states())
        return getattr(host_batch, method.__name__)(*arguments, **keywords)

    return cast(Method, call_method)


class TorchEncodedBatch(EncodedBatch):
    """An ``EncodedBatch`` of float32 tensors. Each method processes all chains in a few kernel launches."""

    @property
    def _device(self) -> torch.device:
        return torch.device(self._hidden_states.device)

    def get_hidden_states(self) -> Float32Array:
        return _copy_to_host(self._hidden_states)

    def get_attention_means(self) -> Float32Array:
        return _copy_to_host(self._attention_means)

    @_fall_back_to_host
    def apply_network(self, network: ResidualNetwork) -> Float32Array:
        chain_indices = copy_to_device(np.repeat(np.arange(len(self)), np.diff(self.offsets)), self._device)
        return _copy_to_host(_get_device_constant(network, self._device)(self._hidden_states, chain_indices))

    @_fall_back_to_host
    def average_intervals(
        self, starts: Int64Array, stops: Int64Array, projection: Float32Array | None = None
    ) -> Float32Array:
        lengths = stops - starts
        means = self._sum_bags(expand_intervals(starts, lengths), np.repeat(1 / lengths, lengths), lengths)
        return _copy_to_host(means if projection is None else means @ _get_device_constant(projection, self._device))

    @_fall_back_to_host
    def pool_rows(self, poolings: Sequence[tuple[RowSelection, Float32Array]]) -> list[Float32Array]:
        if not poolings:
            return []
        all_rows = np.arange(self.offsets[-1])
        sum_counts = [len(weights) for _, weights in poolings]
        sums = self._sum_bags(
            np.concatenate([np.tile(all_rows[rows], len(weights)) for rows, weights in poolings]),
            np.concatenate([weights.ravel() for _, weights in poolings]),
            np.repeat([weights.shape[1] for _, weights in poolings], sum_counts),
        )
        return np.split(_copy_to_host(sums), np.cumsum(sum_counts)[:-1])

    @_fall_back_to_host
    def multiply(self, left: Float32Array, constant: Float32Array) -> Float32Array:
        tensor = copy_to_device(np.asarray(left, np.float32), self._device)
        return _copy_to_host(tensor @ _get_device_constant(constant, self._device))

    def _sum_bags(self, rows: NDArray[Any], weights: NDArray[Any], bag_sizes: NDArray[Any]) -> torch.Tensor:
        """Sum ``weights[i] * hidden_states[rows[i]]`` over consecutive runs of ``bag_sizes`` entries."""
        if not len(bag_sizes):
            return torch.zeros((0, self.channel_count), device=self._device)
        return embedding_bag(
            copy_to_device(rows, self._device),
            self._hidden_states,
            copy_to_device(compute_offsets(bag_sizes)[:-1], self._device),
            mode="sum",
            per_sample_weights=copy_to_device(weights.astype(np.float32), self._device),
        )


def _copy_to_host(tensor: torch.Tensor) -> Float32Array:
    return tensor.cpu().numpy()
