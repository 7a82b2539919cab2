"""How good learned values are, exactly, for many runs at once."""

import numpy as np

from jaxtd.models import MDP
from jaxtd.planning import policies
from jaxtd.planning.bellman import row_max
from jaxtd.planning.optimal import NoOptimum, best_within, optimum
from jaxtd.planning.policies import chunks


def greedy(values: np.ndarray) -> np.ndarray:
    """A mask of the best actions."""
    return values == row_max(values)[..., None]


def _usable(model: MDP, values: np.ndarray) -> np.ndarray:
    return (np.isfinite(values) | ~model.available).all((1, 2))


def regrets(
    model: MDP,
    values: np.ndarray,
    discount: np.ndarray,
    horizon: np.ndarray,
    endless: np.ndarray,
    threads: int = 1,
) -> np.ndarray:
    """The regret of each run's greedy policy, or NaN if its values are not finite."""
    found, waiting = np.full(len(values), np.nan), np.empty(len(values), bool)
    chosen = np.empty((len(values), -(-model.available.size // 8)), np.uint8)
    for part in chunks(len(values), model.available.size):
        chosen[part] = policies.pack(greedy(values[part]) & model.reachable[:, None])
        waiting[part] = _usable(model, values[part])

    spans = np.where(endless & (discount < 1), 0, horizon)  # 0 stands for no limit
    while waiting.any():
        gamma, span = float(discount[first := waiting.argmax()]), int(spans[first])
        runs = np.flatnonzero(waiting & (discount == gamma) & (spans == span))
        best = best_within(model, gamma, span) if span else optimum(model, gamma).values
        earned = policies.returns(model, chosen[runs], gamma, span or None, threads)
        gap = model.start @ best - earned
        found[runs], waiting[runs] = np.where(gap > 1e-12 * np.abs(best).max(), gap, 0), False
    return found


def optimal_values(model: MDP, discount: float) -> np.ndarray:
    """The optimal values, or NaN where there is no finite optimum."""

    def attempt() -> np.ndarray:
        try:
            return optimum(model, discount).values
        except NoOptimum:
            return np.full(len(model.states), np.nan)

    return model.cached(("optimal values", discount), attempt)


def value_errors(
    model: MDP, values: np.ndarray, discount: np.ndarray, strict: bool = True
) -> np.ndarray:
    """Each run's RMS error in `max Q` over reachable, non-terminal states, or NaN if not finite."""
    found = np.full(len(values), np.nan)
    for gamma in np.unique(discount).tolist():
        exact = optimum(model, gamma).values if strict else optimal_values(model, gamma)
        runs = np.flatnonzero(discount == gamma)
        for part in chunks(len(runs), model.available.size):
            tables = values[runs[part]]
            errors = np.ascontiguousarray((row_max(tables) - exact)[:, model.reachable])
            found[runs[part]] = np.where(
                _usable(model, tables), np.sqrt((errors**2).mean(1)), np.nan
            )
    return found
