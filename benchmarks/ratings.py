"""TrueSkill by expectation propagation, beside the trueskill package."""

import numpy as np
import trueskill

import bpdsl
from benchmarks.harness import Table, agree, once, timed, wanted

LEAGUES = ((50, 1000), (500, 20_000), (3000, 100_000))  # players, games
SOURCE = """data players; data winner; data loser
let g = len(winner)
var skill[players], a_plays[g], b_plays[g] : real
skill ~ normal(25, 25 / 3)
for k in range(g) {
  a_plays[k] ~ normal(skill[winner[k]], 25 / 6)
  b_plays[k] ~ normal(skill[loser[k]], 25 / 6)
  observe a_plays[k] > b_plays[k]
}
"""


def league(players, games):
    """The data of random pairings, and the true skills."""
    rng = np.random.default_rng(games)
    skills, first = rng.normal(25, 25 / 3, players), rng.integers(players, size=games)
    second = (first + rng.integers(1, players, games)) % players
    wins = rng.normal(skills[first], 25 / 6) > rng.normal(skills[second], 25 / 6)
    winner, loser = np.where(wins, first, second), np.where(wins, second, first)
    return {"players": players, "winner": winner, "loser": loser}, skills


def converged(data):
    post = bpdsl.compile(SOURCE, data).infer(method="ep")
    assert post.converged
    return post["skill"].mean, post["skill"].sd


def single_pass(data):
    rules = trueskill.TrueSkill(tau=0, draw_probability=0)
    rated = [rules.create_rating()] * data["players"]
    for winner, loser in zip(data["winner"].tolist(), data["loser"].tolist(), strict=True):
        rated[winner], rated[loser] = trueskill.rate_1vs1(rated[winner], rated[loser], env=rules)
    return np.array([(each.mu, each.sigma) for each in rated]).T


def ratings():
    table = Table("Ratings: ours from source to convergence, theirs in a single pass", "trueskill")
    if wanted("one game"):
        data = {"players": 2, "winner": np.array([0]), "loser": np.array([1])}
        (ours, found), (theirs, expected) = timed(lambda: converged(data)), timed(lambda: single_pass(data))
        agree(found, expected, 1e-4)
        table.row("one game", ours, theirs)
    for players, games in LEAGUES:
        if wanted(name := f"{games} games, {players} players"):
            compare(table, name, *league(players, games))


def compare(table, name, data, skills):
    """A single pass never revisits a game, so the two are held to the true skills and not to each other."""
    (ours, found), (theirs, expected) = timed(lambda: converged(data)), once(lambda: single_pass(data))
    our_error, their_error = (np.std(means - skills) for means in (found[0], expected[0]))
    assert our_error < their_error and np.corrcoef(found[0], expected[0])[0, 1] > 0.97
    table.row(name, ours, theirs)
    print(f"  error of the skills: {our_error:.2f}, and {their_error:.2f} for trueskill")
