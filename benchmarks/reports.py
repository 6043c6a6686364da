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
        "74167-csr-product": "a CSR product of 20 columns",
        "109445-backward-cleared": "torch.sparse.mm backward on CSR, gradients cleared",
        "109445-backward-accumulated": "torch.sparse.mm backward on CSR, gradients not cleared",
        "68326-long-norm": "the norm of 1e8 floats",
        "120229-row-norm": "the norm of one-element rows",
        "120229-row-norm-by-hand": "a row norm by square, sum and root",
    }
    has_script = True
