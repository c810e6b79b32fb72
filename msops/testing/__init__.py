"""The operator checker, for this project's tests and for plugin authors."""

from msops.testing.checker import check_op
from msops.testing.report import Report, Result
from msops.testing.sample import Sample, register_samples

__all__ = ["Report", "Result", "Sample", "check_op", "register_samples"]
