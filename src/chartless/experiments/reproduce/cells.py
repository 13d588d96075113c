"""The jobs that fill a table: cells, the trials of a search, and speed runs."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from chartless.configs import find_config
from chartless.errors import InputError
from chartless.experiments.reproduce.records import Records

_LOWER_IS_BETTER = ("loss", "perplexity", "delta_lp", "crossing")


@dataclass(frozen=True)
class Search:
    """A search for the best value of one flag, by a dev metric.

    Attributes:
        start: The place of the value to try first. The search then moves on to the best value's neighbours, until it
            has tried them both. With `None` it tries every value.
    """

    flag: str
    values: Sequence[str]
    metric: str
    start: int | None


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A training run for each seed, and how it is scored.

    Attributes:
        flags: The values of `fit`'s flags, by their names.
        metrics: Those that its record must have. The test split is scored only if they ask for it.
        needs, scoring_needs: The cells whose run folders are given to `fit`, or to `validate` and `test`, by flag.
        is_editable: Whether it is from a user's file, where it may change between calls.
        trial: The winner of its search, whose run it shares.
    """

    name: str
    configs: Sequence[str] = ()
    flags: Mapping[str, str] = field(default_factory=dict)
    metrics: Sequence[str] = ()
    treebank: str | None = None
    needs: Mapping[str, "Cell"] = field(default_factory=dict)
    scoring_needs: Mapping[str, "Cell"] = field(default_factory=dict)
    search: Search | None = None
    is_editable: bool = False
    trial: "Cell | None" = None

    @property
    def arguments(self) -> list[str]:
        # A class, such as `--model`, must come before the options that it brings.
        flags = sorted(self.flags.items(), key=lambda flag: flag[0].count("."))
        configs = [("config", name) for name in self.configs]
        return [part for flag, value in configs + flags for part in (f"--{flag}", value)]

    @cached_property
    def stored(self) -> str:
        """The name of its records. An editable cell's ends in a digest, so that changed settings get a new record."""
        if not self.is_editable:
            return self.name
        configs = [_file_digest(str(find_config(name))) for name in self.configs]
        flags = {flag: [value, _file_digest(value)] for flag, value in self.flags.items()}
        needs = {flag: cell.stored for flag, cell in {**self.needs, **self.scoring_needs}.items()}
        text = json.dumps([configs, flags, needs, self.search and self.search.flag], sort_keys=True)
        return f"{self.name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"

    def is_recorded(self, records: Records, seed: int) -> bool:
        """Tell whether there is a record, and whether it has the test scores and operations that the table shows."""
        wanted = {prefix for prefix in ("test_", "operations") if any(name.startswith(prefix) for name in self.metrics)}
        if (record := records.read(self.stored).get(seed)) is None:
            return False
        return all(any(name.startswith(prefix) for name in record["figures"]) for prefix in wanted)

    def trials(self) -> list["Cell"]:
        """Return the cell for each value of the search. They are scored on dev data only."""
        if (search := self.search) is None:
            return []
        plain = replace(self, search=None, metrics=())
        return [
            replace(plain, name=slug(f"{self.name}-at-{value}"), flags={**self.flags, search.flag: value})
            for value in search.values
        ]

    def searched(self, records: Records) -> tuple[list["Cell"], "Cell"]:
        """Return the trials to run next, and the cell, which has the winning value once no trial is left."""
        if (search := self.search) is None:
            return [], self
        trials, scores = self.trials(), {}
        for place, trial in enumerate(trials):
            if record := records.read(trial.stored).get(0):
                if search.metric not in record["figures"]:
                    raise InputError(f"the search needs {search.metric}; the runs have {', '.join(record['figures'])}")
                score = record["figures"][search.metric] * (-1 if search.metric.endswith(_LOWER_IS_BETTER) else 1)
                scores[place] = -math.inf if math.isnan(score) else score
        best = max(scores, key=scores.__getitem__, default=0)
        untried = [place for place in range(len(trials)) if place not in scores]
        for centre in (search.start, best):
            if waiting := [trials[place] for place in untried if centre is None or abs(place - centre) <= 1]:
                return waiting, self
        return [], replace(self, flags=trials[best].flags, trial=trials[best])


@dataclass(frozen=True, kw_only=True)
class SpeedRun:
    """A timing of some cells' models: against their grammar's CKY, or on a treebank with each decoder.

    Attributes:
        models: The cells, by the names that their timings get in the record.
        batches: For a grammar, the batches of each size in a round. The default is the paper's 60,000 sentences.
        lengths: For a grammar, the sentence lengths to time separately.
    """

    name: str
    models: Mapping[str, Cell]
    treebank: str | None = None
    batches: int | None = None
    lengths: Sequence[int] = ()


def slug(title: str) -> str:
    """Return a title as part of a file's name."""
    return re.sub(r"[^\w.]+", "-", title.lower()).strip("-.")


def _file_digest(value: str) -> str | None:
    """Return a digest of the file that a flag's value names, if it names one."""
    return hashlib.sha256(Path(value).read_bytes()).hexdigest() if os.path.isfile(value) else None
