"""Both back ends against transformers. The PyTorch back end runs on the CPU, through the code that a GPU uses."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldline.encoders import devices
from foldline.encoders.batch import EncodedBatch
from foldline.encoders.esm2 import torch_model
from foldline.encoders.esm2.factory import create_esm2_encoder
from foldline.encoders.esm2.onnx_backend import OnnxEsm2Encoder, import_onnxruntime
from foldline.encoders.esm2.onnx_graph import quantize_weight
from foldline.encoders.esm2.packing import pack_sequences
from foldline.encoders.esm2.tokenizer import MIN_OVERLAP, WINDOW_RESIDUES, iter_windows, tokenize_sequence
from foldline.encoders.esm2.torch_backend import TorchEsm2Encoder
from foldline.encoders.esm2.weights import get_onnx_model_path
from foldline.encoders.torch_batch import TorchEncodedBatch
from foldline.features.embeddings.esm2 import load_structure_head
from foldline.schemas.errors import FoldlineError, InputError
from foldline.schemas.proteins import compute_offsets
from tests.encoders.reference import compute_cosines, create_transformers_model, encode_with_transformers

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
SH3 = "GVTTFVALYDYESRTETDLSFKKGERLQIVNNTEGDWWLAHSLSTGQTGYIPSNYVAPS"
LYSOZYME = "KVFGRCELAAAMKRHGLDNYRGYSLGNWVCAAKFESNFNTQATNRNTDGSTDYGILQINSRWWCNDGRTPGSRNLCNIPCSALLSSDITASVNC"
SEQUENCES = [UBIQUITIN, "M", SH3, "YGGFL", "ACXBUZO", LYSOZYME]
LONG_SEQUENCE = (UBIQUITIN + SH3 + LYSOZYME) * 5


@pytest.fixture(params=["onnx", "torch"])
def encoder(request, config):
    return OnnxEsm2Encoder(config) if request.param == "onnx" else TorchEsm2Encoder(config, "cpu")


@pytest.fixture(scope="module")
def reference_outputs(config, published_weights):
    model = create_transformers_model(config, published_weights)
    return [encode_with_transformers(model, config, sequence) for sequence in SEQUENCES]


def assert_matches_reference(batch, reference_outputs):
    hidden_states = batch.get_hidden_states()
    for index, (expected_states, expected_attention) in enumerate(reference_outputs):
        min_cosine = 0.995 if len(expected_states) >= 50 else 0.99
        layer_means = batch.average_chains()[index].reshape(4, -1)
        assert compute_cosines(layer_means, expected_states.mean(axis=0).reshape(4, -1)).min() > min_cosine
        assert compute_cosines(batch.get_attention_means()[index], expected_attention).min() > 0.99
        assert compute_cosines(hidden_states[batch.chain_slices[index]], expected_states).min() > 0.99


def test_every_layer_agrees_with_transformers(encoder, reference_outputs):
    assert_matches_reference(encoder.encode_batch(SEQUENCES), reference_outputs)


def test_bfloat16_agrees_with_transformers(config, published_weights, reference_outputs):
    model = torch_model.TorchEsm2Model(config, published_weights, "cpu", torch.bfloat16)
    assert_matches_reference(model.encode_batch(SEQUENCES), reference_outputs)


def test_a_result_barely_depends_on_its_batch(encoder):
    batch = encoder.encode_batch(["W" * 90, UBIQUITIN, "J"])
    single = encoder.encode_batch([UBIQUITIN])
    tolerance = 0 if encoder.backend == "onnx-int8" else 1e-3
    np.testing.assert_allclose(batch.get_hidden_states()[90:-1], single.get_hidden_states(), rtol=0, atol=tolerance)
    np.testing.assert_allclose(batch.get_attention_means()[1], single.get_attention_means()[0], rtol=0, atol=tolerance)


def test_a_long_chain_is_encoded_in_windows(encoder):
    hidden_states = encoder.encode_batch(["MKV", LONG_SEQUENCE]).get_hidden_states()
    last_window = encoder.encode_batch([LONG_SEQUENCE[-WINDOW_RESIDUES:]]).get_hidden_states()
    assert len(hidden_states) == 3 + len(LONG_SEQUENCE)
    np.testing.assert_allclose(hidden_states[-300:], last_window[-300:], atol=1e-3)


def test_an_empty_batch_has_the_declared_shapes(encoder):
    batch = encoder.encode_batch([])
    assert batch.get_hidden_states().shape == batch.average_chains().shape == (0, 1280)
    assert batch.get_attention_means().shape == (0, 2, 320)
    assert batch.apply_network(load_structure_head("8M")).shape == (0, 12)
    assert batch.pool_rows([]) == []


@given(st.integers(1, 100_000))
def test_windows_output_each_residue_once_and_away_from_their_cut_ends(length):
    stop = 0
    for context, output in iter_windows(length):
        assert output.start == stop
        assert context.start == 0 or output.start - context.start >= MIN_OVERLAP // 2
        assert context.stop == length or context.stop - output.stop >= MIN_OVERLAP // 2
        stop = output.stop
    assert stop == length


@given(st.lists(st.integers(1, 2500), max_size=8), st.integers(1024, 5000))
def test_packing_outputs_every_residue_in_order_without_padding(lengths, max_tokens):
    sequences = [(LONG_SEQUENCE * 3)[index : index + length] for index, length in enumerate(lengths)]
    output_tokens = []
    output_chains = []
    for packed in pack_sequences(sequences, max_tokens):
        assert len(packed.tokens) == packed.offsets[-1] <= max_tokens
        np.testing.assert_array_equal(packed.tokens == 0, packed.positions == 0)
        output_tokens += packed.tokens[packed.output_tokens].tolist()
        output_chains += packed.output_chains.tolist()
    assert output_tokens == tokenize_sequence("".join(sequences))[1:-1].tolist()
    assert output_chains == np.repeat(range(len(lengths)), lengths).tolist()


def limit_memory(monkeypatch, max_tokens):
    """Make forward passes of more than ``max_tokens`` fail as they do on a full GPU."""
    create_operations = torch_model.TorchOperations

    def create_or_fail(weights, packed):
        if len(packed.tokens) > max_tokens:
            raise torch.OutOfMemoryError
        return create_operations(weights, packed)

    monkeypatch.setattr(torch_model, "TorchOperations", create_or_fail)


def test_out_of_memory_shrinks_the_batch_and_gives_the_same_result(config, published_weights, monkeypatch, caplog):
    sequences = [LONG_SEQUENCE, *SEQUENCES]
    model = torch_model.TorchEsm2Model(config, published_weights, "cpu")
    expected = model.encode_batch(sequences)
    limit_memory(monkeypatch, 1100)
    batch = model.encode_batch(sequences)
    assert model.max_tokens <= 1100
    assert "out of memory" in caplog.text
    np.testing.assert_allclose(batch.get_hidden_states(), expected.get_hidden_states(), atol=1e-3)
    np.testing.assert_allclose(batch.get_attention_means(), expected.get_attention_means(), atol=1e-4)


def test_no_memory_for_one_window_is_a_clear_error(config, published_weights, monkeypatch):
    limit_memory(monkeypatch, 0)
    with pytest.raises(FoldlineError, match="too little free memory for ESM-2 8M"):
        torch_model.TorchEsm2Model(config, published_weights, "cpu").encode_batch(SEQUENCES)


@pytest.mark.parametrize("is_out_of_memory", [False, True])
def test_reductions_on_tensors_equal_those_on_arrays(is_out_of_memory, monkeypatch):
    def fail_allocation(*_):
        raise torch.OutOfMemoryError

    if is_out_of_memory:
        monkeypatch.setattr("foldline.encoders.torch_batch.copy_to_device", fail_allocation)
    generator = np.random.default_rng(0)
    offsets = compute_offsets([40, 1, 3, 25])
    hidden_states = generator.normal(size=(offsets[-1], 1280)).astype(np.float32)
    projection = generator.normal(size=(1280, 7)).astype(np.float32)
    poolings = [(slice(44, 69), projection[:25].T), (np.array([0, 1, 30]), projection[:3, :2].T)]

    def reduce_batch(batch):
        return [
            batch.apply_network(load_structure_head("8M")),
            batch.average_chains(),
            batch.average_intervals(np.array([5, 0, 40]), np.array([9, 40, 41]), projection),
            batch.multiply(hidden_states[:2], projection),
            *batch.pool_rows(poolings),
        ]

    results = reduce_batch(TorchEncodedBatch(offsets, torch.tensor(hidden_states)))
    for result, expected in zip(results, reduce_batch(EncodedBatch(offsets, hidden_states)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)


def test_no_int8_product_saturates_on_this_processor(config):
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # a slower kernel that cannot saturate
    session = onnxruntime.InferenceSession(get_onnx_model_path(config), options)
    expected = session.run(["states"], {"tokens": tokenize_sequence(UBIQUITIN).astype(np.int64)[None]})[0][0, 1:-1]
    assert (
        compute_cosines(OnnxEsm2Encoder(config).encode_batch([UBIQUITIN]).get_hidden_states(), expected).min() > 0.999
    )


def test_products_of_adjacent_weights_fit_in_sixteen_bits():
    weight = np.random.default_rng(0).normal(size=(640, 500))
    quantized, scale = quantize_weight(weight)
    assert np.abs(255 * (quantized[::2].astype(int) + quantized[1::2])).max() < 2**15
    assert np.abs(quantized - weight / scale).max() <= 0.5


TELEMETRY_SCRIPT = """
import sys
from foldline.platform import Workspace

if __name__ == "__main__":
    with Workspace("store", None if sys.argv[1] == "threads" else 1, device="cpu", progress=False) as workspace:
        workspace.ingest("set", {"a": "MKVLA"})
        workspace.extract("set", "esm2:8M")
    assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("cluster", ["threads", "workers"])
def test_onnx_runtime_writes_no_telemetry(cluster, config, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))}
    environment |= {"HOME": str(home), "FOLDLINE_CACHE": str(get_onnx_model_path(config).parent)}
    (tmp_path / "script.py").write_text(TELEMETRY_SCRIPT)
    subprocess.run([sys.executable, "script.py", cluster], cwd=tmp_path, env=environment, check=True)
    assert [path for path in home.rglob("*") if path.is_file()] == []


@pytest.fixture
def set_cuda_device_count(monkeypatch):
    def set_count(count):
        monkeypatch.setattr(devices, "count_cuda_devices", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test GPU")
        devices.resolve_device.cache_clear()

    yield set_count
    devices.resolve_device.cache_clear()


def test_auto_selects_a_gpu_and_logs_it_once(set_cuda_device_count, caplog):
    set_cuda_device_count(1)
    with caplog.at_level("INFO", "foldline"):
        assert create_esm2_encoder("8M") == create_esm2_encoder("8M") == create_esm2_encoder("8M", "cuda")
    assert caplog.text.count("Test GPU") == 1
    assert create_esm2_encoder("8M").resources == {"GPU": 0.25}
    assert create_esm2_encoder("8M", "cpu").backend == "onnx-int8"


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(set_cuda_device_count):
    set_cuda_device_count(0)
    assert create_esm2_encoder("8M").backend == "onnx-int8"
    with pytest.raises(InputError, match="PyTorch finds no CUDA device"):
        create_esm2_encoder("8M", "cuda").encode_batch(["MKV"])
    with pytest.raises(InputError, match="not 'tpu'"):
        create_esm2_encoder("8M", "tpu")
