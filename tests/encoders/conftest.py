"""PyTorch and Triton are optional, so the test modules that import them are skipped without them, except in CI."""

import importlib.util
import os

import pytest
from safetensors.numpy import load_file

from foldline.encoders.esm2.config import ESM2_CONFIGS
from foldline.encoders.esm2.weights import get_safetensors_path

REQUIRED_LIBRARIES = {
    "test_backends.py": ["torch"],
    "test_prediction_agreement.py": ["torch"],
    "test_triton_kernels.py": ["torch", "triton"],
}


def list_missing_libraries(path):
    return [name for name in REQUIRED_LIBRARIES.get(path.name, []) if importlib.util.find_spec(name) is None]


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip(f"needs {' and '.join(list_missing_libraries(self.path))}", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    if list_missing_libraries(module_path) and not os.environ.get("CI"):
        return SkippedModule.from_parent(parent, path=module_path)
    return None


@pytest.fixture(scope="session")
def config():
    return ESM2_CONFIGS["8M"]


@pytest.fixture(scope="session")
def published_weights(config):
    return load_file(get_safetensors_path(config))
