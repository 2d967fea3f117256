"""Select ESM-2's back end for a device."""

from foldline.encoders.devices import resolve_device
from foldline.encoders.esm2.config import get_esm2_config
from foldline.encoders.esm2.onnx_backend import OnnxEsm2Encoder
from foldline.encoders.esm2.torch_backend import TorchEsm2Encoder


def create_esm2_encoder(size: str, device: str = "auto") -> OnnxEsm2Encoder | TorchEsm2Encoder:
    """Create an ESM-2 encoder. No weights are loaded until it encodes a batch.

    Parameters
    ----------
    size
        ``"8M"``, ``"35M"``, ``"150M"`` or ``"650M"``.
    device
        ``"cpu"``, ``"cuda"``, or ``"auto"`` to use this machine's GPU if it has one. ``"cuda"`` is not checked here,
        because the encoder may run on a worker.

    Returns
    -------
    Encoder
        The PyTorch back end for a GPU, and the ONNX back end for a CPU.
    """
    config = get_esm2_config(size)
    if device == "cuda" or resolve_device(device) == "cuda":
        return TorchEsm2Encoder(config, "cuda")
    return OnnxEsm2Encoder(config)
