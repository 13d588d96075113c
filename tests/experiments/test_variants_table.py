import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from chartless.experiments.reproduce.cells import Scope
from chartless.experiments.reproduce.records import Records
from chartless.experiments.reproduce.variant_tables import COMPARISONS, PASSES, RATES, VARIANTS, Search, Variants
from chartless.lightning_modules.base import ParserModule
from support import REPOSITORY

RECORDED = Records(REPOSITORY / "benchmarks" / "results" / "cpu")
TINY = ["--data.train_size=40", "--data.dev_size=9", "--data.test_size=7", "--data.batch_tokens=128"]
TINY += ["--model.encoder.layers=2", "--trainer.max_epochs=2", "--trainer.check_val_every_n_epoch=1"]


class Pretended(Records):
    def __init__(self):
        self.scores = {}

    def figures(self, cell):
        return [{"val_raw_f1": self.scores[cell]}] if cell in self.scores else []


@given(st.permutations(range(len(RATES))), st.sampled_from(list(VARIANTS)))
def test_the_search_ends_at_a_rate_that_beats_all_that_were_tried_and_has_no_untried_neighbour(scores, variant):
    search, records = Search(variant, "low"), Pretended()
    truth = {search.trial(rate).name: score for rate, score in zip(RATES, scores, strict=True)}
    waiting = search.first_trials()
    while waiting:
        for trial in waiting:
            assert search.chosen_rate(records) is None
            assert trial.name not in records.scores
            assert not trial.tested
            records.scores[trial.name] = truth[trial.name]
        waiting = search.further_trials(records)
    place = RATES.index(search.chosen_rate(records))
    assert scores[place] == max(records.scores.values()) == max(scores[max(0, place - 1) : place + 2])


@pytest.mark.slow
def test_one_command_searches_and_then_tests_only_the_winner_with_each_seed(cli, tmp_path, monkeypatch):
    seen, step = {}, ParserModule.training_step

    def watched(module, batch, number):
        seen.setdefault(module.trainer.default_root_dir, []).append(batch.sentences)
        return step(module, batch, number)

    monkeypatch.setattr(ParserModule, "training_step", watched)
    monkeypatch.setattr("chartless.experiments.reproduce.variant_tables.RATES", (0.005, 0.01))
    folders = ["--runs", tmp_path / "runs", "--results", tmp_path / "results"]
    cells = ["--cells", "*-decoding-low*", "--cells", "*-transformer-low-at-0.01", "--seeds", 2]
    result = cli("reproduce", "variants", *cells, *folders, "--", *TINY)
    assert result.status == 0, result.err
    (folder,) = (tmp_path / "results").iterdir()
    records, search = Records(folder), Search("gradient-decoding", "low")
    winner = search.trial(search.chosen_rate(records)).name
    (trial,), (first, second) = records.figures(winner), records.figures(search.name)
    assert not any(key.startswith("test_") for key in trial)
    assert trial.items() < first.items()
    assert first["test_sentences"] == second["test_sentences"] == 7
    assert first["val_loss"] != second["val_loss"]

    # Three trials and one more seed: the winner's seed 0 is not trained again. A seed fixes every model's batches.
    assert [len(batches) for batches in seen.values()] == [first["steps"]] * 4
    *same, other = seen.values()
    assert same[0] == same[1] == same[2] != other

    curve = records.curve(search.name)
    assert list(curve) == [40, 80]
    assert first["val_raw_f1"] in [pytest.approx(scores[0], abs=0.01) for scores in curve.values()]
    (plain,) = records.values("small-transformer-low-at-0.01", "operations_per_sentence")
    assert 1.2 * plain < trial["operations_per_sentence"] < 2 * plain
    assert (folder / "variants.png").read_bytes().startswith(b"\x89PNG")


def test_the_recorded_comparison_is_whole_and_fair():
    table, scope = Variants(), Scope("cpu", ())
    config = yaml.safe_load((REPOSITORY / "configs" / "scale-small.yaml").read_bytes())
    assert config["trainer"]["max_epochs"] == PASSES
    for cell in [*table.jobs(scope), *table.later_jobs(scope, RECORDED)]:
        assert len(RECORDED.figures(cell.name)) == (1 if cell.is_trial else 3), cell.name
        assert json.loads(RECORDED.path(cell.name, 0).read_bytes())["arguments"] == cell.arguments
    for key, comparison in COMPARISONS.items():
        searches = {name: Search(name, key) for name in VARIANTS}
        assert all(RATES[0] < search.chosen_rate(RECORDED) < RATES[-1] for search in searches.values())
        sentences = {count for search in searches.values() for count in RECORDED.values(search.name, "sentences")}
        assert sentences == {comparison.passes * config["data"]["init_args"]["train_size"]}
        narrow, shared = (RECORDED.values(searches[name].name, "parameters")[0] for name in ("narrow", "shared-layers"))
        assert narrow == pytest.approx(shared, rel=0.1)
