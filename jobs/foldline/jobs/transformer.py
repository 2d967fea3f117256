"""Any feature family as a scikit-learn transformer."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from foldline.features.computation import compute_features, get_batch_residues, group_by_forward_pass
from foldline.features.registry import FeatureSpecs, get_family, parse_features
from foldline.formats.residues import parse_sequence
from foldline.jobs.matrices import is_per_residue
from foldline.schemas.arrays import Float32Array
from foldline.schemas.errors import InputError
from foldline.schemas.families import TERMS_SETTING, Extractor, get_column_names
from foldline.schemas.proteins import Proteins, compute_offsets, split_into_batches


class FeatureTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Transform proteins into features, without a store.

    Parameters
    ----------
    features
        Families as on the command line, such as ``"aac,cksaap:gap=3"``, or a list of those and bound families.
    device
        Where embedding families run: ``"auto"``, ``"cpu"`` or ``"cuda"``.

    Attributes
    ----------
    settings_ : list of tuple
        Each extractor's family name, version, spec and settings: plain data, which can be copied and saved.

    Examples
    --------
    >>> transformer = FeatureTransformer("gaac,cksaap:gap=1")
    >>> transformer.fit_transform(["MKV", "gg-de*"]).shape
    (2, 805)
    >>> transformer.get_feature_names_out()[[0, -1]].tolist()
    ['gaac_aliphatic', 'cksaap_YY_gap1']
    """

    device = "auto"  # for instances that were pickled before the parameter existed

    def __init__(self, features: FeatureSpecs = "aac", device: str = "auto") -> None:
        self.features = features
        self.device = device

    def fit(self, X: Proteins | Iterable[str], y: Any = None) -> Self:
        """Read the files that ``features`` names, and collect vocabularies such as GO terms.

        Parameters
        ----------
        X
            A list or a column of sequences, which are cleaned as those of a FASTA file are. Families that need a
            profile, predicted structure or GO terms take a ``Proteins`` batch.
        y
            Ignored.

        Returns
        -------
        FeatureTransformer
            This transformer.
        """
        proteins = _convert_to_proteins(X)
        extractors = parse_features(self.features, proteins.features[0] if proteins.features else ())
        is_per_residue(extractors)  # raises an error for a mix of per-residue and per-protein families
        self.settings_ = []
        for extractor in extractors:
            family = extractor.family
            if family.vocabulary and TERMS_SETTING not in extractor.settings:
                extractor = extractor.with_terms(family.vocabulary(proteins))
            self.settings_.append((family.name, family.version, extractor.spec, dict(extractor.settings)))
        return self

    def transform(self, X: Proteins | Iterable[str]) -> Float32Array:
        """Compute the features.

        Parameters
        ----------
        X
            Proteins, as for ``fit``.

        Returns
        -------
        numpy.ndarray
            A row per protein, or per residue for per-residue families.
        """
        proteins = _convert_to_proteins(X)
        extractors = self._restore_extractors()
        row_offsets = proteins.offsets if is_per_residue(extractors) else np.arange(len(proteins) + 1)
        column_offsets = compute_offsets([len(extractor.columns) for extractor in extractors])
        matrix = np.empty((row_offsets[-1], column_offsets[-1]), np.float32)
        columns_by_extractor = dict(zip(extractors, np.hsplit(matrix, column_offsets[1:-1]), strict=True))
        for group in group_by_forward_pass(extractors):
            for batch in split_into_batches(proteins.lengths, get_batch_residues(group, self.device)):
                rows = slice(row_offsets[batch.start], row_offsets[batch.stop])
                blocks = compute_features(group, proteins.slice_rows(batch), self.device)
                for extractor, block in zip(group, blocks, strict=True):
                    columns_by_extractor[extractor][rows] = block
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Get the names of the output columns.

        Parameters
        ----------
        input_features
            Ignored.

        Returns
        -------
        numpy.ndarray
            The names, as in the store.
        """
        return np.array(get_column_names(self._restore_extractors()), object)

    def _restore_extractors(self) -> list[Extractor]:
        check_is_fitted(self)
        extractors = []
        for name, version, spec, settings in self.settings_:
            family = get_family(name)
            if family.version != version:
                raise InputError(
                    f"the transformer was fitted with version {version} of {name}, not {family.version}",
                    hint="fit it again",
                )
            extractors.append(Extractor(family, spec, settings))
        return extractors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags


def _convert_to_proteins(X: Proteins | Iterable[str]) -> Proteins:
    if isinstance(X, Proteins):
        return X
    column = np.asarray(X, object)
    if not column.ndim or column.shape[1:] not in ((), (1,)):
        raise InputError("X must be a list of sequences, or one column of them")
    sequences = []
    for index, text in enumerate(column.ravel()):
        if not isinstance(text, str):
            raise InputError(f"X[{index}] is {str(text)[:30]}, not a sequence")
        try:
            sequences.append(parse_sequence(text).decode())
        except InputError as error:
            raise InputError(error.cause, source=f"X[{index}]", hint=error.hint) from None
    return Proteins.from_sequences(sequences)
