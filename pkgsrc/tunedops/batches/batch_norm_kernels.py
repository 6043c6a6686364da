"""Batch norm over the real rows of a contiguous matrix, in the Triton that comes with torch.

Each pass has two launches over one grid of parts of the rows and blocks of the channels. The first
reduces each part, and the second combines the parts and writes the rows.
"""

# mypy: ignore-errors

import triton
import triton.language as tl

PARTS = tl.constexpr(64)
ROWS = tl.constexpr(64)
CHANNELS = tl.constexpr(32)
_compiled = triton.jit(do_not_specialize=["height"])


@triton.jit
def _channels(width):
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    return channels, channels < width


@triton.jit
def _tile(start, is_real, height, width):
    """Its offsets, where it is inside the matrix, and where it is real."""
    channels, has_channel = _channels(width)
    rows = start + tl.arange(0, ROWS)
    real_rows = tl.load(is_real + rows, rows < height, 0) != 0
    inside = (rows < height)[:, None] & has_channel[None, :]
    return rows[:, None] * width + channels[None, :], inside, inside & real_rows[:, None]


@triton.jit
def _store_part(parts, which, values, width):
    channels, has_channel = _channels(width)
    tl.store(parts + (which * PARTS + tl.program_id(0)) * width + channels, values, has_channel)


@triton.jit
def _load_parts(parts, which, width):
    channels, has_channel = _channels(width)
    rows = which * PARTS + tl.arange(0, PARTS)
    return tl.load(parts + rows[:, None] * width + channels[None, :], has_channel[None, :], 0.0)


@_compiled
def moments(x, is_real, parts, height, width):
    """Each part's count, mean and sum of squared deviations."""
    count = tl.zeros([CHANNELS], tl.float32)
    mean = tl.zeros([CHANNELS], tl.float32)
    squares = tl.zeros([CHANNELS], tl.float32)
    for start in range(tl.program_id(0) * ROWS, height, PARTS * ROWS):
        offsets, inside, real = _tile(start, is_real, height, width)
        values = tl.where(real, tl.load(x + offsets, inside, 0.0).to(tl.float32), 0.0)
        own_count = tl.sum(real.to(tl.float32), 0)
        own_mean = tl.sum(values, 0) / tl.maximum(own_count, 1.0)
        deviations = tl.where(real, values - own_mean[None, :], 0.0)
        shift = own_mean - mean
        share = own_count / tl.maximum(count + own_count, 1.0)
        squares += tl.sum(deviations * deviations, 0) + shift * shift * count * share
        mean += shift * share
        count += own_count
    _store_part(parts, 0, count, width)
    _store_part(parts, 1, mean, width)
    _store_part(parts, 2, squares, width)


@_compiled
def normalise(
    x,
    is_real,
    parts,
    weight,
    bias,
    out,
    saved,
    running_mean,
    running_var,
    momentum,
    eps,
    height,
    width,
):
    """`saved` gets the mean, the inverse of the deviation, and the count."""
    channels, has_channel = _channels(width)
    counts = _load_parts(parts, 0, width)
    means = _load_parts(parts, 1, width)
    count = tl.maximum(tl.sum(counts, 0), 1.0)
    mean = tl.sum(counts * means, 0) / count
    shifts = means - mean[None, :]
    squares = tl.sum(_load_parts(parts, 2, width) + counts * shifts * shifts, 0)
    scale = 1.0 / tl.sqrt(squares / count + eps)
    if tl.program_id(0) == 0:
        tl.store(saved + channels, mean, has_channel)
        tl.store(saved + width + channels, scale, has_channel)
        tl.store(saved + 2 * width + channels, count, has_channel)
        if running_mean is not None:
            old_mean = tl.load(running_mean + channels, has_channel).to(tl.float32)
            old_var = tl.load(running_var + channels, has_channel).to(tl.float32)
            unbiased = squares / tl.maximum(count - 1.0, 1.0)
            tl.store(running_mean + channels, old_mean + momentum * (mean - old_mean), has_channel)
            tl.store(running_var + channels, old_var + momentum * (unbiased - old_var), has_channel)
    factor = scale * tl.load(weight + channels, has_channel, 0.0)
    offset = tl.load(bias + channels, has_channel, 0.0)
    for start in range(tl.program_id(0) * ROWS, height, PARTS * ROWS):
        offsets, inside, real = _tile(start, is_real, height, width)
        values = tl.load(x + offsets, inside, 0.0).to(tl.float32)
        centred = tl.where(real, values - mean[None, :], 0.0)
        tl.store(out + offsets, centred * factor[None, :] + offset[None, :], inside)


@triton.jit
def _normal_and_gradient(x, gradient, saved, offsets, inside, real, width):
    channels, has_channel = _channels(width)
    mean = tl.load(saved + channels, has_channel, 0.0)
    scale = tl.load(saved + width + channels, has_channel, 0.0)
    normal = (tl.load(x + offsets, inside, 0.0).to(tl.float32) - mean[None, :]) * scale[None, :]
    arrived = tl.load(gradient + offsets, inside, 0.0).to(tl.float32)
    return tl.where(real, normal, 0.0), tl.where(real, arrived, 0.0)


@_compiled
def gradient_sums(x, is_real, gradient, saved, parts, height, width):
    of_weight = tl.zeros([CHANNELS], tl.float32)
    of_bias = tl.zeros([CHANNELS], tl.float32)
    for start in range(tl.program_id(0) * ROWS, height, PARTS * ROWS):
        offsets, inside, real = _tile(start, is_real, height, width)
        normal, arrived = _normal_and_gradient(x, gradient, saved, offsets, inside, real, width)
        of_weight += tl.sum(arrived * normal, 0)
        of_bias += tl.sum(arrived, 0)
    _store_part(parts, 0, of_weight, width)
    _store_part(parts, 1, of_bias, width)


@_compiled
def gradients(x, is_real, gradient, saved, parts, weight, of_x, of_weight, of_bias, height, width):
    channels, has_channel = _channels(width)
    weighted_sum = tl.sum(_load_parts(parts, 0, width), 0)
    plain_sum = tl.sum(_load_parts(parts, 1, width), 0)
    if tl.program_id(0) == 0:
        tl.store(of_weight + channels, weighted_sum, has_channel)
        tl.store(of_bias + channels, plain_sum, has_channel)
    count = tl.load(saved + 2 * width + channels, has_channel, 1.0)
    factor = tl.load(saved + width + channels, has_channel, 0.0)
    factor *= tl.load(weight + channels, has_channel, 0.0)
    for start in range(tl.program_id(0) * ROWS, height, PARTS * ROWS):
        offsets, inside, real = _tile(start, is_real, height, width)
        normal, arrived = _normal_and_gradient(x, gradient, saved, offsets, inside, real, width)
        through = (plain_sum / count)[None, :] + normal * (weighted_sum / count)[None, :]
        tl.store(of_x + offsets, tl.where(real, (arrived - through) * factor[None, :], 0.0), inside)
