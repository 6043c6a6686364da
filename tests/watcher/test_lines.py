import os

import torch

from kernelwatch.measure.users_code.files import UsersFiles
from kernelwatch.watcher.messages import Profiling, TurnOrder, TurnReport
from kernelwatch.watcher.profiling import Profiler


def test_an_operator_has_its_line_also_in_the_backward_pass(device):
    layer, index = torch.nn.Embedding(100, 8).to(device), torch.arange(100, device=device)

    def step():
        out = layer(index)
        out.sum().backward()

    files, report = UsersFiles([os.path.dirname(__file__)]), TurnReport()
    profiler = Profiler(TurnOrder(1, profiling=Profiling.LINES), 0, files, "")
    step()
    profiler.finish(report, 1)
    line = f"test_lines.py:{step.__code__.co_firstlineno + 1}"
    assert report.operator_lines["aten::embedding"] == line
    assert report.operator_lines["aten::embedding_dense_backward"] == f"the backward pass of {line}"
