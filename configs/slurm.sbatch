#!/bin/bash
# Two machines with four GPUs each:  sbatch configs/slurm.sbatch readings.parquet --horizon 1h
#SBATCH --job-name=stforecast
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

set -eu
source .venv/bin/activate
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# Shortly before the time limit, have the tasks write a checkpoint and stop.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# A requeued job keeps its id, so --resume finds its checkpoint. An --out of your own comes later, and wins.
# With --wait=0 the first task may go on to score the model when the others have ended.
srun --kill-on-bad-exit --wait=0 stforecast train --out "runs/job-$SLURM_JOB_ID" --resume "$@" &
status=0
wait $! || status=$?
if $out_of_time; then
    wait $! && exit  # the signal cut the first wait short
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
