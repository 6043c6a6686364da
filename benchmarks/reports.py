"""Faults that users have reported to torch, tried on every release."""

from kernelwatch import StandardSuite
from kernelwatch.workloads import reports


class Report(StandardSuite):
    """The call that each issue of torch's is about, in workloads/reports.py.

    74167   torch.mm(csr, dense)
    109445  torch.sparse.mm(csr, dense).backward(grad_output), ten times
    68326   torch.norm(x)
    120229  torch.norm(x, 2, dim=1), and x.square().sum(1).sqrt()
    """

    version = "1"
    param_names = ("device", "report")
    params = (["cpu"], list(reports.CASES))
    make_case = reports.ReportCase
    topic = "{report}"
    topic_by_value = {  # noqa: RUF012
        "74167-csr-product": "`torch.mm` of a CSR matrix and 20 columns",
        "109445-backward-cleared": "`torch.sparse.mm` on CSR with its backward pass",
        "109445-backward-accumulated": "`torch.sparse.mm` on CSR with backward passes that add up",
        "68326-long-norm": "`torch.norm` of 100 million floats",
        "120229-row-norm": "`torch.norm` of one-element rows",
        "120229-row-norm-by-hand": "`x.square().sum(1).sqrt()` of one-element rows",
    }
    has_script = True
