"""Runs a `Job`, which maps replicate indices to statistics, with no knowledge of what a replicate computes.

Describe the work with `job.Job` and pass it to `loop.run_job`, which handles devices, batches, processes,
checkpoints and progress.
"""
