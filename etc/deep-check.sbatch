#!/bin/sh
# Deep checks on the nodes of this job. Arguments go to `gpucheck scan`, and results to ./gpucheck-results:
#
#     sbatch -N64 --gpus-per-node=8 deep-check.sbatch --checks nccl,straggler
#
#SBATCH --job-name=gpucheck-scan
#SBATCH --output=gpucheck-scan-%j.out
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --no-requeue
#SBATCH --time=60
exec /usr/local/bin/gpucheck scan "$@"
