"""Faults that users have reported to torch, tried on every release."""

from kernelwatch.measure.suite import _Standard
from kernelwatch.workloads import reports


class Report(_Standard):
    version = "1"
    param_names = ("device", "report")
    params = (["cpu"], list(reports.CASES))
    make_case = reports.ReportCase
