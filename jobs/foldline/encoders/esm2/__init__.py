"""ESM-2 (Lin et al. 2023): one architecture, run by ONNX Runtime on CPUs and by PyTorch on GPUs."""
