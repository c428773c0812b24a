"""How often a classifier is fooled under each attack, and how visibly."""

from art_ext.evaluation.result import Evaluation
from art_ext.evaluation.running.runner import IncompleteEvaluationError, evaluate
from art_ext.evaluation.running.sweep import sweep
from art_ext.evaluation.statistics.comparison import compare
from art_ext.evaluation.statistics.sanity import SanityWarning
from art_ext.evaluation.storing.records_csv import read_records, write_records
from art_ext.evaluation.tables.summary import Summary, summarise

__all__ = [
    "Evaluation",
    "IncompleteEvaluationError",
    "SanityWarning",
    "Summary",
    "compare",
    "evaluate",
    "read_records",
    "summarise",
    "sweep",
    "write_records",
]
