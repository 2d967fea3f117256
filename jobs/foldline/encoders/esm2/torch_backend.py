"""ESM-2 on PyTorch, for GPUs. Importing this module does not import PyTorch: the driver of a cluster may lack it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foldline.encoders.batch import EncodedBatch
from foldline.encoders.devices import GPU_RESOURCE, TASKS_PER_GPU, Device, resolve_device
from foldline.encoders.encoder import CPU_BATCH_RESIDUES, Encoder
from foldline.encoders.esm2.config import Esm2Config

GPU_BATCH_RESIDUES = 32_000


@dataclass(frozen=True)
class TorchEsm2Encoder(Encoder):
    """ESM-2 on packed sequences: in bfloat16 with flash attention where the device has them, else in float32.

    Parameters
    ----------
    config
        The model size.
    device
        Where the model runs.
    """

    config: Esm2Config
    device: Device

    @property
    def backend(self) -> str:
        from foldline.encoders.esm2.torch_operations import supports_flash_attention

        return "torch-bfloat16" if supports_flash_attention(self.device) else "torch-float32"

    @property
    def batch_residues(self) -> int:
        return GPU_BATCH_RESIDUES if self.device == "cuda" else CPU_BATCH_RESIDUES

    @property
    def resources(self) -> Mapping[str, float]:
        return {GPU_RESOURCE: 1 / TASKS_PER_GPU} if self.device == "cuda" else {}

    def encode_batch(self, sequences: Sequence[str]) -> EncodedBatch:
        device = resolve_device(self.device)  # raises a clear error on a worker without a GPU
        from foldline.encoders.esm2.torch_model import load_model

        return load_model(self.config, device).encode_batch(sequences)
