"""Neural constituency parsing without CKY."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chartless.errors import InputError
    from chartless.experiments.summaries import summarize_runs
    from chartless.experiments.syntaxgym import score_syntaxgym
    from chartless.inference.language_model import LanguageModel
    from chartless.inference.parser import Parser
    from chartless.inference.parses import Parse
    from chartless.inference.span_charts import SpanChart
    from chartless.models.rnng.model import SearchOptions
    from chartless.models.spans.decoding.constraints import Constraints
    from chartless.models.spans.tree_distribution import TreeDistribution
    from chartless.trees.heads import HeadRules
    from chartless.trees.phrases import Phrase
    from chartless.trees.reading import read_trees
    from chartless.trees.tree import Span, Tree

__version__ = "0.2.0"
__all__ = [
    "Constraints",
    "HeadRules",
    "InputError",
    "LanguageModel",
    "Parse",
    "Parser",
    "Phrase",
    "SearchOptions",
    "Span",
    "SpanChart",
    "Tree",
    "TreeDistribution",
    "read_trees",
    "score_syntaxgym",
    "summarize_runs",
]

# Imported on first use, so that commands which need no torch start at once.
_HOMES = {
    "Constraints": "models.spans.decoding.constraints",
    "HeadRules": "trees.heads",
    "InputError": "errors",
    "LanguageModel": "inference.language_model",
    "Parse": "inference.parses",
    "Parser": "inference.parser",
    "Phrase": "trees.phrases",
    "SearchOptions": "models.rnng.model",
    "Span": "trees.tree",
    "SpanChart": "inference.span_charts",
    "Tree": "trees.tree",
    "TreeDistribution": "models.spans.tree_distribution",
    "read_trees": "trees.reading",
    "score_syntaxgym": "experiments.syntaxgym",
    "summarize_runs": "experiments.summaries",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chartless' has no attribute {name!r}")
    return getattr(importlib.import_module(f"chartless.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
