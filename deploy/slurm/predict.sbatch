#!/usr/bin/env bash
#SBATCH --job-name=foldline-predict
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00

# One node needs no profile: foldline uses the cores of the allocation, and opens no port.
#   sbatch deploy/slurm/predict.sbatch proteins.fasta predictions.tsv [OPTION...]
# With `sbatch --gres=gpu:1 ...` and the extra `gpu`, it uses the GPU.
# If the nodes have no network, run `foldline models download` on the login node first.

set -euo pipefail
foldline predict "${1:?name a FASTA file}" --output "${2:?name the output}" "${@:3}"
