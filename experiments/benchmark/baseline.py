"""What jaxtd has to beat: a scalar Numba loop for each run, on every core or one GPU thread a run.

It follows the same rules and records the same things. Everything that it can know in advance is
a compile-time constant, schedules are tables, and traces are a list of the active pairs.
"""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np
from numba import cuda, float32, int64, uint64

SCANNED = 4  # outcomes up to which a scan is faster than an alias table
OMEGA = 10  # mellowmax's sharpness
TABULATED = 4096  # values of a schedule; the last one holds from then on


class Model(NamedTuple):
    """Flat (states, actions, outcomes) arrays."""

    edge: np.ndarray  # cumulative probability or, with `alias`, the share kept; out of 2**24
    alias: np.ndarray
    successor: np.ndarray  # the next state's first pair, or -1 for an end
    reward: np.ndarray
    starts: np.ndarray  # equally likely
    initial: np.ndarray  # (states * actions,) 0, or minus infinity


def _alias_table(probability):
    kept, alias = probability * len(probability), np.arange(len(probability))
    light, heavy = list(np.flatnonzero(kept < 1)), list(np.flatnonzero(kept >= 1))
    while light and heavy:
        alias[short := light.pop()] = heavy[-1]
        kept[heavy[-1]] -= 1 - kept[short]
        if kept[heavy[-1]] < 1:
            light.append(heavy.pop())
    return kept, alias


@functools.lru_cache(maxsize=1)
def prepare(model):
    """Pad a jaxtd model's outcome lists."""
    outcomes = model.outcomes
    pair = outcomes.pair
    rank = np.arange(len(pair)) - outcomes.offsets[pair]

    def padded(values, dtype):
        table = np.zeros((model.available.size, rank.max() + 1), dtype)
        table[pair, rank] = values
        return table

    probability = padded(outcomes.probability, float)
    edge, alias = probability.cumsum(1), np.zeros(1)
    if probability.shape[1] > SCANNED:
        edge, alias = map(np.array, zip(*map(_alias_table, probability), strict=True))
    return Model(
        np.rint(edge * 2**24).astype(np.int32).ravel(),
        alias.astype(np.int32).ravel(),
        padded(
            np.where(outcomes.ends, -1, outcomes.next_state * len(model.actions)), np.int32
        ).ravel(),
        padded(outcomes.reward, np.float32).ravel(),
        np.flatnonzero(model.start).astype(np.int32),
        np.where(model.available, 0, -np.inf).astype(np.float32).ravel(),
    )


class Variant(NamedTuple):
    """The constants of one compiled loop."""

    method: str
    n_step: int
    on_policy: bool
    traces: bool
    decaying: bool
    by_steps: bool
    masked: bool
    actions: int
    outcomes: int
    planning: int = 0  # Dyna-Q's updates a step


def _one_run(variant, inline):
    method, n_step, on_policy, traces, decaying, by_steps, masked, actions, outcomes, planning = (
        variant
    )
    sarsa, expected, mellow = (method == x for x in ("sarsa", "expected_sarsa", "mellowmax"))
    delayed, wrap = n_step > 1 or not on_policy, (1 << (n_step - 1).bit_length()) - 1

    @inline
    def scramble(x):
        x = (x ^ x >> uint64(32)) * uint64(0xD6E8FEB86659FD93)
        return x ^ x >> uint64(32)

    @inline
    def advance(x):
        return x * uint64(6364136223846793005) + uint64(1442695040888963407)

    @inline
    def highest(values, row):
        top = values[uint64(row)]
        for k in range(1, actions):
            top = max(top, values[uint64(row + k)])
        return top

    @inline
    def at_least(values, row, floor):
        found = 0
        for k in range(actions):
            found += values[uint64(row + k)] >= floor
        return found

    @inline
    def act(values, row, top, threshold, word):
        share = int64(word & uint64(0xFFFF))
        if int64(word >> uint64(16) & uint64(0xFFFFFF)) < threshold:
            if not masked:
                return row + (share * actions >> 16)
            top = float32(-3e38)
        skip, pair = share * at_least(values, row, top) >> 16, row
        for k in range(actions - 1):
            skip -= values[uint64(row + k)] >= top
            pair += skip >= 0
        return pair

    @inline
    def step_size(visits, pair, alphas):
        visits[uint64(pair)] += 1
        if not decaying:
            return alphas[0]
        row, made = uint64(pair) - uint64(pair) % uint64(actions), 0
        for k in range(actions):
            made += visits[row + uint64(k)]
        return alphas[uint64(min(made, TABULATED) - 1)]

    @inline
    def learn(run, model, settings, results, scratch):
        edge, alias, successor, reward, starts, initial = model
        all_alphas, epsilons, gamma, decay, horizon, budget = settings
        values, visits, sums, lengths = (
            results[0][run],
            results[1][run],
            results[2][run],
            results[3][run],
        )
        pairs, amounts, ratios = scratch
        alphas, counter = all_alphas[run % len(all_alphas)], scramble(advance(uint64(run)))
        faint, span = float32(1e-6) * alphas[0], max(budget // 100, 1)
        if masked:
            for k in range(len(initial)):
                values[k] = initial[k]
        episode, record, left, total, tried = 0, 0, span, float32(0), 0
        while record < len(sums):
            epsilon = epsilons[min(episode, len(epsilons) - 1)]
            threshold = int64(epsilon * float32(2**24))
            counter = advance(counter)
            word = scramble(counter)
            row = starts[(word >> uint64(40)) * uint64(len(starts)) >> uint64(24)] * actions
            pair, time, held, over = (
                act(values, row, highest(values, row), threshold, word),
                0,
                0,
                False,
            )
            while not over:
                counter = advance(counter)
                word = scramble(counter)
                chance, entry = int64(word >> uint64(40)), pair * outcomes
                if outcomes > SCANNED:
                    column = entry + (chance * outcomes >> 24)
                    keeps = chance * outcomes & 0xFFFFFF < edge[uint64(column)]
                    entry = column if keeps else entry + alias[uint64(column)]
                else:
                    for k in range(outcomes - 1):
                        entry += chance >= edge[uint64(pair * outcomes + k)]
                row, paid = successor[uint64(entry)], reward[uint64(entry)]
                time += 1
                total += paid
                over = row < 0 or time == horizon
                following, ahead, greedy, ratio = 0, float32(0), True, float32(1)
                if row >= 0:
                    top = highest(values, row)
                    following = act(values, row, top, threshold, word)
                    ahead, greedy = (
                        values[uint64(following)] if sarsa else top,
                        values[uint64(following)] == top,
                    )
                    options = at_least(values, row, float32(-3e38)) if masked else actions
                    if expected:
                        mean = float32(0)
                        for k in range(actions):
                            if not masked or values[uint64(row + k)] > float32(-3e38):
                                mean += values[uint64(row + k)]
                        ahead += epsilon * (mean / float32(options) - top)
                    if mellow:
                        mean = float32(0)
                        for k in range(actions):
                            mean += math.exp(float32(OMEGA) * (values[uint64(row + k)] - top))
                        ahead += math.log(mean * float32(1 / actions)) * float32(1 / OMEGA)
                    if not on_policy:
                        explored = epsilon * float32(at_least(values, row, top)) / float32(options)
                        ratio = float32(greedy) / (explored + float32(1) - epsilon)

                if traces:
                    error = paid + gamma * ahead - values[uint64(pair)]
                    fade = decay if sarsa or greedy else float32(0)
                    mine, listed, held = step_size(visits, pair, alphas), held, 0
                    for k in range(listed):
                        other, trace = pairs[uint64(k)], amounts[uint64(k)]
                        if other == pair:
                            mine = min(mine + trace, float32(1))
                        else:
                            values[uint64(other)] += error * trace
                            pairs[uint64(held)], amounts[uint64(held)] = other, trace * fade
                            held += trace * fade > faint
                    values[uint64(pair)] += error * mine
                    pairs[uint64(held)], amounts[uint64(held)] = pair, mine * fade
                    held += fade > 0
                elif delayed:
                    slot = uint64(time & wrap)
                    pairs[slot], amounts[slot] = pair, paid
                    if not on_policy:
                        ratios[slot] = ratio
                    for first in range(max(time - n_step, 0), time if over else time - n_step + 1):
                        target, rho = (
                            values[uint64(following)] if row >= 0 else float32(0),
                            float32(1),
                        )
                        for k in range(time, first, -1):
                            target = amounts[uint64(k & wrap)] + gamma * target
                            if not on_policy:
                                rho *= ratios[uint64(k & wrap)]
                        due = pairs[uint64(first + 1 & wrap)]
                        rate = step_size(visits, due, alphas)
                        rate = rate if on_policy else min(rate * rho, float32(1))
                        values[uint64(due)] += rate * (target - values[uint64(due)])
                else:
                    error = paid + gamma * ahead - values[uint64(pair)]
                    values[uint64(pair)] += step_size(visits, pair, alphas) * error
                if planning:
                    # The pairs tried so far are listed after each pair's successor.
                    pairs[uint64(len(initial) + tried)] = pair
                    tried += visits[uint64(pair)] == 1
                    pairs[uint64(pair)], amounts[uint64(pair)] = row, paid
                    for _ in range(planning):
                        counter = advance(counter)
                        place = (counter >> uint64(32)) * uint64(tried) >> uint64(32)
                        due = pairs[uint64(len(initial)) + place]
                        after, error = (
                            pairs[uint64(due)],
                            amounts[uint64(due)] - values[uint64(due)],
                        )
                        if after >= 0:
                            error += gamma * highest(values, after)
                        values[uint64(due)] += step_size(visits, due, alphas) * error
                pair = following

                if by_steps:
                    left -= 1
                    if left == 0:
                        sums[record], lengths[record] = total / span, span
                        record, left, total = record + 1, span, float32(0)
                        over |= record == len(sums)
            episode += 1
            if not by_steps:
                sums[record], lengths[record] = total, time
                record, total = record + 1, float32(0)

    return learn


# Every fast-math flag but the two that assume there are no infinities.
FAST = {"nsz", "arcp", "contract", "afn", "reassoc"}


@functools.cache
def _on_cpu(variant):
    learn = _one_run(variant, numba.njit(inline="always"))

    @numba.njit(parallel=True, fastmath=FAST if variant.masked else True, error_model="numpy")
    def loop(
        edge,
        alias,
        successor,
        reward,
        starts,
        initial,
        alphas,
        epsilons,
        numbers,
        Q,
        N,
        sums,
        lengths,
        room,
    ):
        gamma, decay, horizon, budget = numbers
        for run in numba.prange(len(Q)):
            model, results = (
                (edge, alias, successor, reward, starts, initial),
                (Q, N, sums, lengths),
            )
            scratch = (
                np.empty(room, np.int64),
                np.empty(room, np.float32),
                np.empty(room, np.float32),
            )
            learn(run, model, (alphas, epsilons, gamma, decay, horizon, budget), results, scratch)

    def call(model, tables, numbers, shapes, room):
        results = [np.zeros(*x) for x in shapes]
        loop(*model, *tables, numbers, *results, room)
        return results

    return call


@functools.cache
def _on_gpu(variant):
    learn = _one_run(variant, cuda.jit(device=True))

    @cuda.jit(fastmath=True)
    def loop(model, settings, results, pairs, amounts, ratios):
        run = cuda.grid(1)
        if run < len(pairs):
            results[0][run, :], results[1][run, :] = 0, 0
            learn(run, model, settings, results, (pairs[run], amounts[run], ratios[run]))

    def call(model, tables, numbers, shapes, room):
        runs = shapes[0][0][0]
        results = tuple(cuda.device_array(*x) for x in shapes)
        scratch = [cuda.device_array((runs, room), x, order="F") for x in ("i4", "f4", "f4")]
        settings = *map(cuda.to_device, tables), *numbers
        loop[-(-runs // 128), 128](tuple(map(cuda.to_device, model)), settings, results, *scratch)
        return [x.copy_to_host() for x in results]

    return call


@functools.cache
def _tabulated(rate):
    return np.asarray(rate(np.arange(1.0, TABULATED + 1)) if callable(rate) else [rate], np.float32)


def sweep(
    model, method, *, seeds, horizon, discount, alpha, epsilon,
    n=None, steps=None, n_step=1, lambda_=0, on_policy=True, planning=0, gpu=False,
):  # fmt: skip
    """Take `jaxtd.sweep`'s options, with a list only for `alpha`. Return Q, Q_N, sums, lengths."""
    table, (states, actions) = prepare(model), model.available.shape
    alphas = np.array(
        np.broadcast_arrays(*map(_tabulated, alpha if isinstance(alpha, list) else [alpha]))
    )
    variant = Variant(
        method,
        int(min(n_step, horizon)),
        on_policy,
        traces=lambda_ > 0,
        decaying=alphas.shape[1] > 1,
        by_steps=n is None,
        masked=not model.available.all(),
        actions=actions,
        outcomes=len(table.edge) // (states * actions),
        planning=planning,
    )
    runs, records = seeds * len(alphas), n or min(steps, 100)
    shapes = [((runs, size), x) for size in (states * actions, records) for x in ("f4", "i4")]
    numbers = np.float32(discount), np.float32(discount * lambda_), horizon, n or steps
    room = horizon + 1 if lambda_ else 2 ** math.ceil(math.log2(variant.n_step))
    room = 2 * states * actions + 1 if planning else room
    return (_on_gpu if gpu else _on_cpu)(variant)(
        table, (alphas, _tabulated(epsilon)), numbers, shapes, room
    )
