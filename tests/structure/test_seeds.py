"""The seed prefilter, against a direct enumeration."""

import numpy as np
import pytest

from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.proteins import Proteins
from foldline.schemas.substitution import BLOSUM62
from foldline.structure import seeds


def get_seed(sequence, position):
    letters = [sequence[position + offset] for offset in seeds.SEED_OFFSETS]
    return [next((group for group in seeds.RESIDUE_GROUPS if letter in group), "X") for letter in letters]


def score_window(query, query_position, references, reference_position):
    windows = [
        ("X" * seeds.WINDOW_MARGIN + sequence + "X" * seeds.WINDOW_LENGTH)[position : position + seeds.WINDOW_LENGTH]
        for sequence, position in ((query, query_position), (references, reference_position))
    ]
    pairs = zip(*windows, strict=True)
    return sum(-1 if "X" in pair else int(BLOSUM62[*map(AMINO_ACIDS.index, pair)]) for pair in pairs)


@pytest.mark.parametrize("query_length", [1, seeds.SEED_SPAN, 150])
def test_hits_are_the_shared_seeds_with_a_high_window_score(query_length):
    generator = np.random.default_rng(0)
    targets = ["".join(generator.choice(list("ILVWKRDX"), length)) for length in (60, 5, 90)]
    references = "".join(targets)
    query = (targets[2][:70] + targets[0] + targets[2][10:])[:query_length]
    proteins = Proteins.from_sequences(targets)
    query_seeds = [get_seed(query, position) for position in range(len(query) - seeds.SEED_SPAN + 1)]
    reference_seeds = [get_seed(references, position) for position in range(len(references) - seeds.SEED_SPAN + 1)]
    expected = [
        (query_position, position, score)
        for query_position, seed in enumerate(query_seeds)
        for position, reference_seed in enumerate(reference_seeds)
        if seed == reference_seed
        and (score := score_window(query, query_position, references, position)) >= seeds.MIN_WINDOW_SCORE
    ]

    hits = seeds.SeedTable.from_proteins(proteins).find_hits(Proteins.from_sequences([query]).codes)

    positions = proteins.offsets[hits.targets] + hits.target_positions
    assert list(zip(hits.query_positions, positions, hits.scores, strict=True)) == expected
    assert (hits.target_positions < proteins.lengths[hits.targets]).all()
    best_scores = {target: hits.scores[hits.targets == target].max() for target in set(hits.targets)}
    ranked = hits.rank_targets([(0, len(query))])
    assert dict(zip(*ranked, strict=True)) == best_scores
    assert ranked.scores.tolist() == sorted(best_scores.values(), reverse=True)
