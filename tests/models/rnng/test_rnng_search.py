"""Greedy search, importance sampling, beam and particle search, and generation, against enumeration."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch

from chartless import LanguageModel, Parser, SearchOptions
from chartless.models.rnng.plans import NT, REDUCE, SHIFT
from chartless.models.rnng.search import particles, stacks
from chartless.models.rnng.search.generation import generate
from chartless.models.rnng.search.importance import choose_by_draws, rescore, sample_derivations
from chartless.models.rnng.search.machine import SentenceMachine
from chartless.trees.transitions import most_open, tree_to_actions
from rnng_oracle import IN_ORDER, SHAPES, all_sentences, enumerated, fast_log_probs, small_rnng
from support import assert_well_formed

EVERY_SHAPE = pytest.mark.parametrize("shape", SHAPES | IN_ORDER)
BOUNDED = {"labels": ("A", "B"), "max_open": 2}
SENTENCES = [["a", "b", "z"], ["b"], ["b", "a"], ["a", "a", "b"]]
WIDE = pytest.mark.parametrize(
    "search", [SearchOptions(beam=5_000, word_beam=5_000), SearchOptions(particles=5_000)], ids=["beam", "particles"]
)
ORDERS = pytest.mark.parametrize("order", ["top-down", "in-order"])


def with_proposal(shape="whole", **options):
    model = small_rnng(True, shape, **options)
    options = {name: value for name, value in options.items() if name not in ("max_words", "order")}
    # Its words are in another order, as a real proposal's would be.
    model.propose_with(small_rnng(False, words=("b", "a"), seed=1, **options))
    return model


def language_model(model, **search):
    return LanguageModel(model, device="cpu", search=SearchOptions(**search))


@WIDE
@EVERY_SHAPE
def test_a_wide_search_finds_the_enumerated_probability_and_best_tree(shape, search, monkeypatch):
    monkeypatch.setattr(particles, "_PATIENCE", 1e30)
    model = small_rnng(True, shape, max_words=3, **BOUNDED)
    for words, found in zip(SENTENCES, LanguageModel(model, device="cpu", search=search).score(SENTENCES), strict=True):
        trees = enumerated(model, words)
        assert found.log_prob == pytest.approx(math.log(sum(trees.values())))
        assert trees[found.tree] == pytest.approx(max(trees.values()))


def test_narrower_beams_give_lower_bounds_that_rise_to_the_truth():
    model, words = small_rnng(True, max_words=3, **BOUNDED), SENTENCES[0]
    sizes = [(1, 1), (10, 3), (100, 10), (1_000, 100), (5_000, 300)]
    bounds = [language_model(model, beam=k, word_beam=w).score([words])[0].log_prob for k, w in sizes]
    truth = math.log(sum(enumerated(model, words).values()))
    assert bounds == sorted(set(bounds))
    assert truth - 0.05 < bounds[-1] < truth


def enumerated_prefixes(model, words):
    """Return the probability that a sentence starts with none of the words, with the first, and so on."""
    sentences = {tuple(each): sum(enumerated(model, each).values()) for each in all_sentences(model)}
    return [sum(p for each, p in sentences.items() if each[:size] == words[:size]) for size in range(len(words) + 1)]


@WIDE
@ORDERS
def test_a_wide_searchs_surprisals_are_those_of_the_enumerated_prefixes(order, search, monkeypatch):
    monkeypatch.setattr(particles, "_PATIENCE", 1e30)
    model, words = small_rnng(True, words=("a",), max_words=3, order=order, **BOUNDED), ("a", "z", "a")
    prefixes = enumerated_prefixes(model, words)
    (surprisals,) = LanguageModel(model, device="cpu", search=search).surprisals([words])
    assert surprisals == pytest.approx(-np.diff(np.log2(prefixes)))


@ORDERS
@torch.no_grad()
def test_a_few_particles_are_right_on_average_where_a_beam_as_narrow_is_not(order, monkeypatch):
    # So impatient that the floor, too, drops derivations.
    monkeypatch.setattr(particles, "_PATIENCE", 1)
    model, words, runs = small_rnng(True, words=("a",), max_words=3, order=order, **BOUNDED), ("a", "z"), 8_000
    truth = np.array([*enumerated_prefixes(model, words)[1:], sum(enumerated(model, words).values())])
    search = particles.ParticleSearch(model.network, model.collator([words] * runs), particles=3, seed=np.arange(runs))
    found = search.run(runs)
    ratios = np.exp(np.column_stack([found.prefixes, found.log_probs])) / truth
    errors = 4 * ratios.std(0) / runs**0.5
    assert (abs(ratios.mean(0) - 1) < errors + 1e-6).all()
    assert errors.max() < 0.1
    assert language_model(model, beam=3, word_beam=3).score([words])[0].log_prob < math.log(0.8 * truth[-1])


def test_the_particles_depend_on_the_seed_and_on_nothing_else():
    model = small_rnng(True, "in-order")
    first, again, other = (language_model(model, particles=3, seed=seed).surprisals(SENTENCES) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("order", "size"), [("top-down", 400), ("in-order", 20)])
def test_the_default_number_of_particles_follows_the_order(order, size):
    model = small_rnng(True, order=order, max_open=3)
    default, same, other = (language_model(model, particles=each).score(SENTENCES) for each in (None, size, 420 - size))
    assert default == same != other


@pytest.mark.parametrize(
    ("options", "decoder"), [({}, "particles"), ({"seed": 1}, "particles"), ({"word_beam": 10}, "beam")]
)
def test_the_beams_options_choose_the_beam(options, decoder):
    model, search = small_rnng(True, max_open=3), SearchOptions(**options)
    assert Parser(model, search=search).decoder == LanguageModel(model, search=search).decoder == decoder
    named = LanguageModel(model, decoder=decoder, search=search).surprisals(SENTENCES)
    assert LanguageModel(with_proposal(max_open=3), search=search).surprisals(SENTENCES) == named


@pytest.mark.parametrize("search", [{"beam": 8, "word_beam": 3}, {"particles": 3}], ids=["beam", "particles"])
@pytest.mark.parametrize("shape", ["whole", "words-only", "in-order"])
def test_surprisal_uses_no_later_word_nor_the_length(shape, search):
    model, words = language_model(with_proposal(shape), **search), list("abbab")
    whole, *others = model.surprisals([words, words[:1], words[:3], [*words[:3], "z", "z", "a", "a"]])
    for other in others:
        assert other[:3] == pytest.approx(whole[: len(other[:3])])


def plain_beam(model, words, beam, word_beam, fast_track):
    """Stern et al.'s search for one sentence, run until no action is left. Returns the last word's beam."""

    machine = SentenceMachine(model.network, model.collator([words]))
    current = [(0.0, machine.start())]
    for _ in words:
        generated = []
        while current:
            successors = []
            for score, state in current:
                vector, log_probs = machine.look(state)
                log_probs[0, SHIFT] += machine.word_log_probs(state, vector, np.array([0]))[0]
                useful = [a for a, p in enumerate(log_probs[0]) if p > -math.inf and (a != REDUCE or state.open[0])]
                successors += [(score + float(log_probs[0, action]), state, action) for action in useful]
            successors.sort(key=lambda each: -each[0])
            shifts = [(rank, each) for rank, each in enumerate(successors) if each[2] == SHIFT]
            generated += [each for number, (rank, each) in enumerate(shifts) if rank < beam or number < fast_track]
            current = [(p, machine.advance(s, np.array([a]))) for p, s, a in successors[:beam] if a != SHIFT]
        generated.sort(key=lambda each: -each[0])
        current = [(score, machine.advance(state, np.array([SHIFT]))) for score, state, _ in generated[:word_beam]]
    return [score for score, _ in current]


@pytest.mark.parametrize(("beam", "word_beam", "fast_track"), [(1, 1, 1), (6, 3, 1), (4, 6, 3), (20, 4, 1)])
def test_the_batched_beam_is_the_plain_one(beam, word_beam, fast_track, monkeypatch):
    monkeypatch.setattr(stacks, "_FIRST_CAPACITY", 4)
    # So many words that the softmax has bands.
    model = small_rnng(True, max_open=4, words=("a", *map(str, range(1_100)), "b"))
    found = language_model(model, beam=beam, word_beam=word_beam, fast_track=fast_track).surprisals(SENTENCES)
    for words, surprisals in zip(SENTENCES, found, strict=True):
        with torch.no_grad():
            scores = plain_beam(model, words, beam, word_beam, fast_track)
        assert sum(surprisals) == pytest.approx(-math.log2(sum(map(math.exp, scores))))


@EVERY_SHAPE
def test_importance_sampling_converges_to_the_enumerated_probability(shape):
    model = with_proposal(shape, max_words=3, **BOUNDED)
    for words, found in zip(SENTENCES, language_model(model, samples=40_000).score(SENTENCES), strict=True):
        trees = enumerated(model, words)
        # Four standard errors, as the effective sample size gives them.
        assert abs(found.log_prob - math.log(sum(trees.values()))) < 4 / math.sqrt(found.effective_samples) < 0.2
        assert trees[found.tree] == pytest.approx(max(trees.values()))


def test_the_effective_sample_size_is_the_one_that_the_two_distributions_imply():
    model, words = with_proposal(max_words=3, **BOUNDED), ["b", "a"]
    joint, proposed = enumerated(model, words), enumerated(model.proposal, words)
    share = sum(joint.values()) ** 2 / sum(p**2 / proposed[tree] for tree, p in joint.items())
    (found,) = language_model(model, samples=100_000, flatten=1).score([words])
    assert found.effective_samples / 100_000 == pytest.approx(share, rel=0.1)
    assert language_model(model, samples=1).score([words])[0].effective_samples == 1


@EVERY_SHAPE
@torch.no_grad()
def test_stepping_gives_the_probabilities_of_training(shape, monkeypatch):
    # So that the stacks are collected many times.
    monkeypatch.setattr(stacks, "_FIRST_CAPACITY", 4)
    generative, proposal, sentences = (
        small_rnng(True, shape),
        small_rnng(False, shape if shape in SHAPES else "whole"),
        [list("abbaab"), ["a"]],
    )
    batch = proposal.collator(sentences)
    draws = sample_derivations(proposal.network, batch, samples=5, flatten=1, seed=0)
    derivations = draws.trail.derivations(draws.entries.flatten())
    trees = [proposal.actions.decode(each, sentences[number // 5]) for number, each in enumerate(derivations)]
    assert draws.log_probs.flatten() == pytest.approx(fast_log_probs(proposal, trees).numpy())
    joint = rescore(generative.network, batch, draws, partial(generative.actions.translate, source=proposal.actions))
    assert joint.log_probs.flatten() == pytest.approx(fast_log_probs(generative, trees).numpy())


@torch.no_grad()
def test_samples_come_as_often_as_their_flattened_probability_says():
    model = small_rnng(False, **BOUNDED)
    draws = sample_derivations(model.network, model.collator([["a"]]), samples=20_000, flatten=0.3, seed=0)
    stated = dict(zip(draws.entries[0].tolist(), np.exp(draws.log_probs[0]).tolist(), strict=True))
    assert len(stated) == 7
    assert {entry: n / 20_000 for entry, n in Counter(draws.entries[0].tolist()).items()} == pytest.approx(
        stated, abs=0.015
    )
    assert sorted(stated.values()) != pytest.approx(sorted(enumerated(model, ["a"]).values()), abs=0.015)


def test_no_draw_chooses_an_illegal_action():
    log_probs, draws = torch.tensor([[0.0, 0.3, 0.0, 0.7, 0.0]]).log().numpy(), np.array([0, 0.5, 0.8, 1 - 2**-24])
    assert choose_by_draws(log_probs, np.zeros(4, int), draws).tolist() == [3, 3, 1, 1]


def test_greedy_search_takes_the_likeliest_action_at_each_step():
    model, words = small_rnng(False, seed=3, **BOUNDED), ["a", "b", "a"]
    derivations, chosen = {tuple(tree_to_actions(t)): p for t, p in enumerated(model, words).items()}, ()
    while chosen not in derivations:
        ways = Counter()
        for actions, probability in derivations.items():
            if actions[: len(chosen)] == chosen:
                ways[actions[: len(chosen) + 1]] += probability
        chosen = max(ways, key=ways.get)
    assert tuple(tree_to_actions(Parser(model, device="cpu").parse([words, ["b"]])[0])) == chosen


@pytest.mark.parametrize("decoder", ["particles", "beam", "importance"])
@ORDERS
def test_a_sentences_result_does_not_depend_on_its_batch(decoder, order, monkeypatch):
    monkeypatch.setattr(stacks, "_FIRST_CAPACITY", 4)
    options = {"importance": {"samples": 9}, "beam": {"beam": 7, "word_beam": 3}, "particles": {"particles": 4}}
    scorer = LanguageModel(with_proposal(order=order), decoder=decoder, search=SearchOptions(**options[decoder]))
    for together, words in zip(scorer.score(SENTENCES), SENTENCES, strict=True):
        (alone,) = scorer.score([words])
        assert (together.tree, together.log_prob) == (alone.tree, pytest.approx(alone.log_prob))


@pytest.mark.parametrize("search", [SearchOptions(particles=3), SearchOptions(beam=5, word_beam=2)])
@ORDERS
def test_sentences_that_begin_alike_get_the_results_that_they_would_alone(search, order, monkeypatch):
    monkeypatch.setattr(stacks, "_FIRST_CAPACITY", 4)
    model, (a, b) = with_proposal(order=order), sorted({word for words in SENTENCES for word in words})[:2]
    # So that sentences have to wait for their turn.
    monkeypatch.setattr("chartless.models.rnng.model._CPU_DERIVATIONS", 10)
    sentences = [[a, b], [a, b, a, a], [b, b, a], [a], [a, b, a, b], [a, b], [a, a, a], [b, b]]
    model.network.eval()
    for together, words in zip(
        model.read(model.collator(sentences), search, search.incremental), sentences, strict=True
    ):
        (alone,) = model.read(model.collator([words]), search, search.incremental)
        assert together[:3] == (alone.tree, pytest.approx(alone.log_prob), pytest.approx(alone.word_log_probs))


@pytest.mark.parametrize("favourite", [REDUCE, SHIFT, NT])
@pytest.mark.parametrize("decoder", ["greedy", "particles", "beam", "importance"])
@ORDERS
def test_search_ends_with_a_tree_whichever_action_a_model_insists_on(decoder, favourite, order):
    model = with_proposal(max_open=12, order=order)
    with torch.no_grad():
        for each in (model, model.proposal):
            each.network.float().action_layer.bias[favourite] = 200
    search = {"beam": SearchOptions(beam=5), "importance": SearchOptions(samples=5)}.get(decoder)
    model = model.proposal if decoder == "greedy" else model
    trees = Parser(model, decoder=decoder, device="cpu", search=search).parse(SENTENCES)
    for tree, words in zip(trees, SENTENCES, strict=True):
        assert_well_formed(tree, words)
        assert most_open(tree) <= 12


@EVERY_SHAPE
@torch.no_grad()
def test_generated_sentences_come_as_often_as_their_probability_says(shape):
    model = small_rnng(True, shape, words=("a",), labels=("A",), max_open=1, max_words=2)
    expected = {
        (tuple(model.actions.encode(tree)), tuple(model.collator.lexicon.encode(words))): probability
        for words in all_sentences(model)
        for tree, probability in enumerated(model, words).items()
    }
    drawn = generate(model.network, 6_000, np.random.default_rng(0), 200)
    counts = Counter((tuple(each.derivation), tuple(each.words)) for each in drawn)
    assert {key: counts[key] / 6_000 for key in expected} == pytest.approx(expected, abs=0.025)
    for derivation, words, log_prob in drawn[:50]:
        assert math.exp(log_prob) == pytest.approx(expected[tuple(derivation), tuple(words)])
