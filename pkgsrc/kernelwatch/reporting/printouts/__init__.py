"""The text of the commands that read stored results.

regression_list.py  `kernelwatch regressions`
summaries.py        the last lines of `asv compare` and `asv run`
hardware_report.py  `kernelwatch report`
coverage.py         `kernelwatch coverage`
"""
