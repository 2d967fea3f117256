"""Locate or download ESM-2's published weights, verify their checksum, and cache the ONNX conversion."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash
from filelock import FileLock

from foldline.encoders.cache import get_cache_directory, get_default_cache_directory, is_writable, write_atomically
from foldline.encoders.esm2.config import Esm2Config, get_esm2_config
from foldline.schemas.errors import InfrastructureError, InputError

WEIGHTS_VARIABLE = "FOLDLINE_WEIGHTS"
WEIGHTS_FILENAME = "model.safetensors"
GRAPH_VERSION = 3  # increment whenever the ONNX graph changes, and the families' versions if its outputs do
CONNECT_TIMEOUT_SECONDS = 3
READ_TIMEOUT_SECONDS = 120  # a mirror may fetch the file before it answers

logger = logging.getLogger("foldline")


def download_weights(sizes: Iterable[str], directory: str | os.PathLike[str] | None = None) -> list[Path]:
    """Prepare model sizes for offline use.

    Parameters
    ----------
    sizes
        Names such as ``"150M"``.
    directory
        Where to copy the published weights, for machines whose ``FOLDLINE_WEIGHTS`` names it. By default they are
        downloaded into this machine's cache and converted.

    Returns
    -------
    list of pathlib.Path
        The file of each size.
    """
    configs = [get_esm2_config(size) for size in sizes]
    if directory is None:
        return [get_onnx_model_path(config) for config in configs]
    root = Path(directory).expanduser()
    return [_copy_weights(config, root / config.repository / WEIGHTS_FILENAME) for config in configs]


def get_onnx_model_path(config: Esm2Config) -> Path:
    """Return the cached ONNX model, converting it if necessary. Concurrent processes wait for one conversion.

    Parameters
    ----------
    config
        The model size.

    Returns
    -------
    pathlib.Path
        A file whose checksum has been verified.
    """
    cached_path = _find_onnx_model(config, get_default_cache_directory())
    if cached_path is not None:
        return cached_path
    directory = get_cache_directory()
    with FileLock(directory / f"{config.repository}.lock"):
        return _find_onnx_model(config, directory) or _convert_to_onnx(config, directory)


def get_safetensors_path(config: Esm2Config) -> Path:
    """Return the published weights, from ``FOLDLINE_WEIGHTS`` if that is set, and otherwise from Hugging Face.

    Parameters
    ----------
    config
        The model size.

    Returns
    -------
    pathlib.Path
        A file whose checksum has been verified.
    """
    if not os.environ.get(WEIGHTS_VARIABLE):
        return _download_from_hub(config)
    directory = Path(os.environ[WEIGHTS_VARIABLE]).expanduser()
    expected_path = directory / config.repository / WEIGHTS_FILENAME
    repository_clone_path = directory / WEIGHTS_FILENAME
    existing_paths = [path for path in (expected_path, repository_clone_path) if path.is_file()]
    for path in existing_paths:
        if _has_valid_checksum(config, path):
            return path
    hint = f"download {_get_weights_url(config)} to {expected_path}"
    if existing_paths:
        cause = f"the SHA-256 differs from that of the weights of ESM-2 {config.name}"
        raise InputError(cause, source=str(existing_paths[0]), hint=hint)
    raise InputError(f"{WEIGHTS_VARIABLE} is {directory}, which does not contain ESM-2 {config.name}", hint=hint)


def _find_onnx_model(config: Esm2Config, directory: Path) -> Path | None:
    # The filename contains the checksum, because a corrupted model could load and return wrong values.
    for path in directory.glob(_format_onnx_filename(config, "*")):
        with suppress(OSError):
            if path.name == _format_onnx_filename(config, _hash_file(path, xxhash.xxh3_64())):
                return path
    return None


def _format_onnx_filename(config: Esm2Config, checksum: str) -> str:
    return f"{config.repository}-v{GRAPH_VERSION}-{checksum}.onnx"


def _hash_file(path: Path, hasher: "xxhash.xxh3_64 | hashlib._Hash") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hasher).hexdigest()


def _has_valid_checksum(config: Esm2Config, path: Path) -> bool:
    return path.is_file() and _hash_file(path, hashlib.sha256()) == config.sha256


def _convert_to_onnx(config: Esm2Config, directory: Path) -> Path:
    from safetensors.numpy import load_file

    from foldline.encoders.esm2.onnx_graph import build_graph

    source_path = get_safetensors_path(config)
    logger.info("Converting ESM-2 %s, once, into %s", config.name, directory)
    serialized_model = build_graph(load_file(source_path), config).SerializeToString()
    path = directory / _format_onnx_filename(config, xxhash.xxh3_64_hexdigest(serialized_model))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(serialized_model)
    return path


def _copy_weights(config: Esm2Config, destination: Path) -> Path:
    if not _has_valid_checksum(config, destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(destination) as temporary_path:
            shutil.copyfile(_download_from_hub(config), temporary_path)
    return destination


def _download_from_hub(config: Esm2Config) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    repository = f"facebook/{config.repository}"
    hub_cache = Path(constants.HF_HUB_CACHE)
    download_cache = hub_cache if is_writable(hub_cache) else get_cache_directory() / "hub"
    for directory in dict.fromkeys([hub_cache, download_cache]):
        cached_path = try_to_load_from_cache(repository, WEIGHTS_FILENAME, directory, config.revision)
        if isinstance(cached_path, str) and _has_valid_checksum(config, Path(cached_path)):
            return Path(cached_path)

    logger.info("Downloading ESM-2 %s from Hugging Face into %s", config.name, download_cache)
    try:
        # hf_hub_download retries a failed connection for about 25 seconds; this request is made once.
        url = hf_hub_url(repository, WEIGHTS_FILENAME, revision=config.revision)
        get_hf_file_metadata(url, timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS))  # type: ignore[arg-type]
        for force_download in (False, True):  # the hub's client serves a corrupted cached copy until it is replaced
            path = hf_hub_download(
                repository,
                WEIGHTS_FILENAME,
                revision=config.revision,
                cache_dir=download_cache,
                force_download=force_download,
            )
            if _has_valid_checksum(config, Path(path)):
                return Path(path)
    except Exception as error:  # the hub's client raises the exceptions of whichever HTTP library it uses
        raise InfrastructureError(_format_offline_message(config, error)) from error
    raise InfrastructureError(f"the download of {_get_weights_url(config)} does not have the SHA-256 {config.sha256}")


def _get_weights_url(config: Esm2Config) -> str:
    return f"https://huggingface.co/facebook/{config.repository}/resolve/{config.revision}/{WEIGHTS_FILENAME}"


def _format_offline_message(config: Esm2Config, error: Exception) -> str:
    cause = str(error.__cause__ or error).partition("\n")[0] or type(error).__name__
    return (
        f"the weights of ESM-2 {config.name} are not on this machine, and could not be downloaded ({cause}).\n"
        f"On a machine with a network, run `foldline models download`, or download\n  {_get_weights_url(config)}\n"
        f"Put that file at DIRECTORY/{config.repository}/{WEIGHTS_FILENAME} here, and set {WEIGHTS_VARIABLE}=DIRECTORY."
    )
