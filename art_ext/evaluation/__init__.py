"""How often a classifier is fooled under each attack, and how visibly."""

from art_ext.evaluation.comparison import compare
from art_ext.evaluation.records_csv import read_records, write_records
from art_ext.evaluation.result import Evaluation, IncompleteEvaluationError
from art_ext.evaluation.runner import evaluate
from art_ext.evaluation.sanity import SanityWarning
from art_ext.evaluation.summary import Summary, summarise
from art_ext.evaluation.sweep import sweep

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
