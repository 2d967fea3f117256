"""Time the peers on samples, and print proteins per second as JSON. ``features.py`` runs it in their environment.

pip install protlearn pssmpro propy3 'setuptools<80' biopython rdkit networkx matplotlib
pip install --no-deps iFeatureOmegaCLI==1.0.2
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

from iFeatureOmegaCLI import iProtein
from propy import CTD, AAComposition, Autocorrelation, QuasiSequenceOrder
from protlearn import features as protlearn
from pssmpro import features as pssmpro

INDICES = "CIDH920105;BHAR880101;CHAM820101;CHAM820102;CHOC760101;BIGC670101;CHAM810101;DAYM780201"
MIN_SECONDS = 0.15


def measure_rate(prepare_run, sample, initial_size=2):
    """Proteins per second of ``prepare_run(proteins)()``, on more of the sample until the time can be trusted."""
    size = initial_size
    while True:
        proteins = sample[:: len(sample) // size][:size]
        run_tool = prepare_run(proteins)
        start = time.perf_counter()
        run_tool()
        seconds = time.perf_counter() - start
        if seconds > MIN_SECONDS or size == len(sample):
            # The work follows the residues, so a small sample's rate is corrected to the whole sample's mean length.
            return sum(map(len, proteins)) / seconds / (sum(map(len, sample)) / len(sample))
        size = min(len(sample), max(2 * size, int(1.3 * size * MIN_SECONDS / seconds)))


def prepare_per_protein(function):
    return lambda proteins: lambda: [function(protein) for protein in proteins]


def prepare_batch(function, variants=({},)):
    return lambda proteins: lambda: [function(proteins, **options) for options in variants]


def prepare_ifeature(descriptor, directory):
    def prepare_run(proteins):
        (directory / "in.fasta").write_text("".join(f">p{row}\n{protein}\n" for row, protein in enumerate(proteins)))
        options = {"kspace": 5, "nlag": 30, "lambdaValue": 30, "aaindex": INDICES}
        (directory / "options.json").write_text(json.dumps({descriptor: options}))
        tool = iProtein(str(directory / "in.fasta"))
        tool.import_parameters(str(directory / "options.json"))

        def run_tool():
            tool.get_descriptor(descriptor)
            assert len(tool.encodings) == len(proteins)

        return run_tool

    return prepare_run


def measure_sequence_rates(sequences, directory):
    lags = [{"d": lag} for lag in range(1, 31)]
    ifeature_descriptors = (
        "AAC,DPC type 1,CKSAAP type 1,DDE,GAAC,CTDC,CTDT,CTDD,CTriad,Moran,Geary,NMBroto,SOCNumber,QSOrder,PAAC,APAAC"
    )
    tools = {
        "iFeatureOmega": {
            name.split()[0].lower(): prepare_ifeature(name, directory) for name in ifeature_descriptors.split(",")
        },
        "protlearn": {
            **{
                name: prepare_batch(getattr(protlearn, name))
                for name in ("aac", "ctdc", "ctdt", "ctdd", "paac", "apaac")
            },
            "dpc": prepare_batch(protlearn.ngram),
            "cksaap": prepare_batch(protlearn.cksaap, [{"k": gap} for gap in range(6)]),
            "ctriad": prepare_batch(protlearn.ctd),
            "moran": prepare_batch(protlearn.moran, lags),
            "geary": prepare_batch(protlearn.geary, lags),
            "nmbroto": prepare_batch(protlearn.moreau_broto, lags),
            "socnumber": prepare_batch(protlearn.socn),
            "qsorder": prepare_batch(protlearn.qso),
        },
        "propy3": {
            "aac": prepare_per_protein(AAComposition.CalculateAAComposition),
            "dpc": prepare_per_protein(AAComposition.CalculateDipeptideComposition),
            "ctdc": prepare_per_protein(CTD.CalculateC),
            "ctdt": prepare_per_protein(CTD.CalculateT),
            "ctdd": prepare_per_protein(CTD.CalculateD),
            "moran": prepare_per_protein(Autocorrelation.CalculateMoranAutoTotal),
            "geary": prepare_per_protein(Autocorrelation.CalculateGearyAutoTotal),
            "nmbroto": prepare_per_protein(Autocorrelation.CalculateNormalizedMoreauBrotoAutoTotal),
            "socnumber": prepare_per_protein(QuasiSequenceOrder.GetSequenceOrderCouplingNumberTotal),
            "qsorder": prepare_per_protein(QuasiSequenceOrder.GetQuasiSequenceOrder),
        },
    }
    # protlearn reads its tables in every call, so it starts with enough proteins to hide that.
    return {
        tool: {
            name: measure_rate(prepare_run, sequences, 40 if tool == "protlearn" else 2)
            for name, prepare_run in preparers.items()
        }
        for tool, preparers in tools.items()
    }


def measure_profile_rates(directory):
    matrices = [pssmpro.read_pssm_matrix(path) for path in sorted(directory.iterdir())]
    matrices = [matrix for matrix in matrices if len(matrix) >= 50 and "X" not in matrix[:, 0]]  # or pssmpro fails
    return {
        "pssmpro": {
            name.replace("tpc_pssm", "tpc").replace("_", "-"): measure_rate(
                prepare_per_protein(getattr(pssmpro, name)), matrices
            )
            for name in pssmpro.all_encoders
        }
    }


if __name__ == "__main__":
    kind = sys.argv[1]
    sample = Path(sys.argv[2])
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.redirect_stdout(io.StringIO()):
        rates = (
            measure_profile_rates(sample)
            if kind == "pssm"
            else measure_sequence_rates(sample.read_text().split(), Path(temporary_directory))
        )
    print(json.dumps(rates))
