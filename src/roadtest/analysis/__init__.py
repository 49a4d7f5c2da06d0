"""Metrics, statistics, comparison, gates and diagnosis. No I/O."""

from roadtest.analysis.baseline import Baseline
from roadtest.analysis.divergence import first_divergence
from roadtest.analysis.report import Analysis, Options, build_baseline, build_report
from roadtest.analysis.results import Comparison, Ranking, Report
from roadtest.analysis.sizing import sample_size_warnings
from roadtest.analysis.thresholds import gate_problems

__all__ = [
    "Analysis",
    "Baseline",
    "Comparison",
    "Options",
    "Ranking",
    "Report",
    "build_baseline",
    "build_report",
    "first_divergence",
    "gate_problems",
    "sample_size_warnings",
]
