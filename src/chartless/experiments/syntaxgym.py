"""Scoring a language model on SyntaxGym's test suites (Gauthier et al. 2020; Hu et al. 2020)."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from chartless.errors import InputError
from chartless.experiments.suite_files import METRICS, Item, Suite, read_suites
from chartless.experiments.syntaxgym_predictions import Reference
from chartless.files import Source
from chartless.inference.language_model import LanguageModel
from chartless.inference.regions import Region, SplitRegions, score_regions, split_regions

# The 31 suites in Hu et al.'s score, in the six groups that they call circuits.
CIRCUITS = {
    "agreement": ["number_orc", "number_prep", "number_src"],
    "licensing": [
        *(f"npi_{clause}_{word}" for clause in ("orc", "src") for word in ("any", "ever")),
        *(f"reflexive_{clause}_{gender}" for clause in ("orc", "prep", "src") for gender in ("fem", "masc")),
    ],
    "garden paths": ["mvrr", "mvrr_mod", "npz_ambig", "npz_ambig_mod", "npz_obj", "npz_obj_mod"],
    "gross syntactic state": ["subordination", *(f"subordination_{each}-{each}" for each in ("orc", "pp", "src"))],
    "center embedding": ["center_embed", "center_embed_mod"],
    "long-distance dependencies": ["cleft", "cleft_modifier", "fgd_hierarchy", "fgd_object", "fgd_pp", "fgd_subject"],
}
# They released these suites too, but left them out of the score.
_UNSCORED = frozenset({"fgd-embed3", "fgd-embed4", "nn-nv-rpl"})


def score_syntaxgym(
    model: LanguageModel, paths: Source | Iterable[Source], *, tokenized: bool = False
) -> dict[str, Any]:
    """Score a language model on test suites in SyntaxGym's JSON format.

    An item is right if all of its suite's predictions hold. As in Hu et al. (2020), the score is the mean of the
    suites' accuracies, and their suites `fgd-embed3`, `fgd-embed4` and `nn-nv-rpl` count only if no other is given.

    Args:
        model: The language model.
        paths: Files, folders or globs.
        tokenized: Split the regions' text only at spaces.

    Returns:
        The `score`, the mean accuracy in each of Hu et al.'s `circuits`, and the `suites` by name, all in percent. A
        suite has its `accuracy`, whether it is `in_score`, the accuracy of each of its `predictions` and of
        `all_predictions` together, which is the same as `accuracy`, and its `items`. An item has its `item` number,
        whether each of the `predictions` holds, the `surprisals` by condition and region, and whether all its words
        are `known`.

    Raises:
        InputError: A suite is malformed. The message names the file and the cause.
    """
    suites = read_suites([paths] if isinstance(paths, str | os.PathLike) else paths)
    items = judge_items(model, suites, tokenized=tokenized)
    return summarise(
        {suite.name: suite_result(suite, suites, list(islice(items, len(suite.items)))) for suite in suites}
    )


def judge_items(model: LanguageModel, suites: Sequence[Suite], *, tokenized: bool = False) -> Iterator[dict[str, Any]]:
    """Stream the results of all the suites' items. Every item is checked before the first is scored."""
    scored = score_regions(model, [each for suite in suites for each in _sentences(model, suite, tokenized)])
    return (_judge(suite, item, list(islice(scored, len(item.conditions)))) for suite in suites for item in suite.items)


def suite_result(suite: Suite, suites: Sequence[Suite], items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the figures of one of the suites, from the results of its items."""
    verdicts = [item["predictions"] for item in items]
    return {
        "accuracy": 100 * fmean(map(all, verdicts)),
        "in_score": suite.name not in _UNSCORED or all(each.name in _UNSCORED for each in suites),
        "predictions": [100 * fmean(column) for column in zip(*verdicts, strict=True)],
        "all_predictions": 100 * fmean(map(all, verdicts)),
        "items": items,
    }


def summarise(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return what `score_syntaxgym` does, from each suite's figures by its name."""
    circuits = {
        name: [results[each]["accuracy"] for each in names if each in results] for name, names in CIRCUITS.items()
    }
    return {
        "score": fmean(each["accuracy"] for each in results.values() if each["in_score"]),
        "circuits": {name: fmean(accuracies) for name, accuracies in circuits.items() if accuracies},
        "suites": results,
    }


def _sentences(model: LanguageModel, suite: Suite, tokenized: bool) -> Iterator[SplitRegions]:
    for item in suite.items:
        for name, regions in item.conditions.items():
            try:
                yield split_regions(model, list(regions.values()), tokenized=tokenized)
            except InputError as error:
                raise InputError(f"{suite.place}: item {item.number}, condition {name!r}: {error}") from None


def _judge(suite: Suite, item: Item, sentences: Sequence[Sequence[Region]]) -> dict[str, Any]:
    # An empty region has no surprisal under any metric.
    surprisals = {
        name: {
            number: METRICS[suite.metric](each.surprisals or [0.0]) for number, each in zip(texts, regions, strict=True)
        }
        for (name, texts), regions in zip(item.conditions.items(), sentences, strict=True)
    }

    def surprisal(reference: Reference) -> float:
        regions = surprisals[reference.condition]
        return sum(regions.values()) if reference.region is None else regions[reference.region]

    return {
        "item": item.number,
        "predictions": [formula.holds(surprisal) for formula in suite.predictions],
        "surprisals": surprisals,
        "known": all(region.known for regions in sentences for region in regions),
    }
