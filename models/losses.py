"""The losses of classification, regression, ranking and self-supervised learning."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.training import Example

ROWS, WIDTH = 1024, 64


def _contrastive(one: Tensor, other: Tensor) -> Tensor:
    similarities = F.normalize(one, dim=-1) @ F.normalize(other, dim=-1).T / 0.1
    return (similarities.logsumexp(-1) - similarities.diagonal()).mean()


def _variational(out: Tensor) -> Tensor:
    mean, log_variance = out.chunk(2, dim=-1)
    sample = mean + torch.randn_like(mean) * (log_variance / 2).exp()
    return sample.var(0).mean() + (mean.pow(2) + log_variance.clamp(max=10).expm1()).mean()


def _transcription(out: Tensor) -> Tensor:
    frames = F.log_softmax(out.view(128, 8, WIDTH), dim=-1)
    letters = torch.randint(1, WIDTH, (8, 16))
    return F.ctc_loss(frames, letters, torch.full((8,), 128), torch.full((8,), 16))


def examples() -> list[Example]:
    x, target, shares = torch.randn(ROWS, WIDTH), torch.randn(ROWS, WIDTH), torch.rand(ROWS, WIDTH)
    labels, signs = torch.randint(WIDTH, (ROWS,)), torch.ones(ROWS)
    losses: list[Callable[[Tensor], Tensor]] = [
        lambda out: F.nll_loss(F.log_softmax(out, dim=1), labels),
        lambda out: F.binary_cross_entropy(out.float().sigmoid(), shares),
        lambda out: F.binary_cross_entropy_with_logits(out, F.one_hot(labels, WIDTH).float()),
        lambda out: F.mse_loss(out, target) + F.l1_loss(out, target),
        lambda out: F.smooth_l1_loss(out, target) + F.huber_loss(out, target),
        lambda out: F.kl_div(out.log_softmax(-1), target.softmax(-1), reduction="batchmean"),
        lambda out: F.margin_ranking_loss(out[:, 0], out[:, 1], signs, margin=1.0),
        lambda out: F.triplet_margin_loss(out, target, target.flip(0)),
        lambda out: -F.logsigmoid(F.cosine_similarity(out, target)).mean(),
        lambda out: torch.cdist(out[:256], target[:256]).topk(8, largest=False).values.mean(),
        lambda out: _contrastive(out[:256], target[:256]),
        _variational,
        _transcription,
    ]
    return [Example(nn.Linear(WIDTH, WIDTH), (x,), loss) for loss in losses]
