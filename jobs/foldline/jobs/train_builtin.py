"""Train a built-in model from the public data sets, write its file, and score it."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from foldline.encoders.encoder import Encoder
from foldline.encoders.esm2.factory import create_esm2_encoder
from foldline.jobs.runner import Runner
from foldline.schemas.errors import FoldlineError
from foldline.schemas.options.builtin import TrainBuiltinOptions
from foldline.schemas.proteins import split_into_batches
from foldline.structure.serialization import load_model, save_model
from foldline.structure.weights import ENCODER_SIZES, MODEL_SUFFIX, load_builtin_backbone

logger = logging.getLogger("foldline")


def train_builtin_model(runner: Runner, options: TrainBuiltinOptions) -> pd.DataFrame:
    """Train a model, write it as ``MODEL.npz`` in ``options.output``, and score that file.

    Parameters
    ----------
    runner : Runner
        Where the sequences are embedded. The heads are fitted in this process.
    options : TrainBuiltinOptions
        The data, the model and the limits.

    Returns
    -------
    pandas.DataFrame
        The columns ``measure``, ``value`` and ``n``.
    """
    if find_spec("torch") is None:
        raise FoldlineError("training a built-in model requires PyTorch: pip install '.[train]'")
    from foldline.structure.training.corpus import read_corpus, read_dssp_chains

    data_directory = Path(options.data).expanduser()
    limits = options.parse_limits()
    corpus = read_corpus(data_directory, limits)

    from foldline.structure.training.backbone import BACKBONE_SHAPES, train_backbone
    from foldline.structure.training.evaluation import evaluate_model
    from foldline.structure.training.hidden_states import HiddenStateCache
    from foldline.structure.training.trainer import train_model

    encoder_size = ENCODER_SIZES[options.model]
    encoder = create_esm2_encoder(encoder_size, runner.device)
    cache = HiddenStateCache(Path(options.work).expanduser() / encoder_size, partial(encode_sequences, runner, encoder))
    path = Path(options.output).expanduser() / (options.model + MODEL_SUFFIX)
    for directory in (cache.directory, path.parent):
        directory.mkdir(parents=True, exist_ok=True)

    with threadpool_limits(1):  # so that the weights do not depend on the number of cores
        logger.info("Training the backbone")
        trained = train_backbone(
            cache,
            BACKBONE_SHAPES[encoder_size],
            corpus,
            [] if options.folds_only else read_dssp_chains(data_directory, options.chains),
            load_builtin_backbone(options.model) if options.folds_only else None,
        )
        result = train_model(cache, corpus, trained, limits)
        save_model(result.model, path)
        logger.info("Wrote %s", path)
        return pd.DataFrame(evaluate_model(load_model(path), cache, corpus, result.test_trials))


def encode_sequences(
    runner: Runner, encoder: Encoder, sequences: list[str], title: str
) -> Iterator[NDArray[np.float16]]:
    """Yield each sequence's hidden states, computed on ``runner`` under the progress title ``title``."""
    lengths = np.array([len(sequence) for sequence in sequences])
    batches = [sequences[rows] for rows in split_into_batches(lengths, encoder.batch_residues)]
    for hidden_states in runner.map(
        _encode_batch, batches, encoder, title=title, weight=_count_residues, resources=encoder.resources
    ):
        yield from hidden_states


def _encode_batch(sequences: Sequence[str], encoder: Encoder) -> list[NDArray[np.float16]]:
    batch = encoder.encode_batch(sequences)
    return np.split(batch.get_hidden_states().astype(np.float16), batch.offsets[1:-1])


def _count_residues(sequences: Sequence[str]) -> int:
    return sum(map(len, sequences))
