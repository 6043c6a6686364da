"""Attention and recurrent layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.training import Example, Then

BATCH, LENGTH, WIDTH, HEADS, WORDS = 4, 128, 128, 4, 2048


class Decoder(nn.Module):
    """One block of a language model, with rotary positions and a gated feed-forward layer."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(WORDS, WIDTH), nn.RMSNorm(WIDTH)
        self.attending, self.gating = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, words: Tensor) -> Tensor:
        x = self.embedding(words)
        heads = self.attending(self.norm(x)).view(BATCH, LENGTH, 3 * HEADS, -1).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        mixed = F.scaled_dot_product_attention(_turned(query), _turned(key), value, is_causal=True)
        x = x + mixed.transpose(1, 2).reshape(x.shape)
        gate, amount = self.gating(self.norm(x)).chunk(2, dim=-1)
        return F.linear(x + F.silu(gate) * amount, self.embedding.weight)


def _turned(x: Tensor) -> Tensor:
    angles = torch.outer(torch.arange(LENGTH), torch.linspace(0, -9, x.size(-1)).exp())
    first, second = x.chunk(2, dim=-1)
    return (x * angles.cos() + torch.cat([-second, first], dim=-1) * angles.sin()).type_as(x)


def _attention_in_windows(x: Tensor) -> Tensor:
    """The windows make a fifth dimension."""
    windows = x.roll(16, 1).view(BATCH, 2, LENGTH // 2, HEADS, -1).transpose(2, 3).contiguous()
    return F.scaled_dot_product_attention(windows, windows, windows)


def _attention_by_hand(x: Tensor, is_padding: Tensor) -> Tensor:
    heads = x.view(BATCH, LENGTH, HEADS, -1)
    scores = torch.einsum("bqhd,bkhd->bhqk", heads, heads) / heads.size(-1) ** 0.5
    weights = F.softmax(scores.masked_fill(is_padding[:, None, None], -torch.inf), dim=-1)
    return F.dropout(weights, 0.1) @ heads.transpose(1, 2)


def examples() -> list[Example]:
    x, words = torch.randn(BATCH, LENGTH, WIDTH), torch.randint(WORDS, (BATCH, LENGTH))
    is_padding = torch.rand(BATCH, LENGTH) < 0.2

    def next_word_loss(logits: Tensor) -> Tensor:
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), words[:, 1:].flatten())

    encoder = nn.TransformerEncoderLayer(WIDTH, HEADS, 256, activation="gelu", batch_first=True)
    steps = torch.randn(16, 32, 64)
    return [
        Example(Decoder(), (words,), next_word_loss, torch.optim.AdamW),
        Example(encoder, (x, None, is_padding), optimizer=torch.optim.RAdam),
        Example(Then(WIDTH, _attention_in_windows), (x,)),
        Example(Then(WIDTH, _attention_by_hand), (x, is_padding)),
        Example(nn.EmbeddingBag(WORDS, 64), (words,), optimizer=torch.optim.Adagrad),
        Example(nn.LSTM(64, 64), (steps,), optimizer=torch.optim.RMSprop),
        Example(nn.GRU(64, 64), (steps,), optimizer=torch.optim.Adamax),
        Example(nn.RNN(64, 64), (steps,), optimizer=torch.optim.NAdam),
        Example(nn.LSTMCell(64, 64), (steps[0],), optimizer=torch.optim.Adadelta),
    ]
