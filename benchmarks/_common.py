"""The metrics of every suite but spmm. asv skips names that start with an underscore."""

from kernelwatch.measure.suite import Suite, metric


class _Standard(Suite):
    track_first_call_time = metric("first_call_time", "seconds")
    track_time = metric("time", "seconds")
    track_peak_memory = metric("peak_memory", "bytes")
    track_held_memory = metric("held_memory", "bytes")
    track_relative_error = metric("relative_error", "relative error")
    track_mean_squared_error = metric("mean_squared_error", "mean squared error")
