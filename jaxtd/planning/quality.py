"""How good learned values are, exactly, for many runs at once."""

import numpy as np

from jaxtd.models import MDP
from jaxtd.planning import policies
from jaxtd.planning.bellman import dynamics, row_max
from jaxtd.planning.optimal import NoOptimum, best_within, optimum
from jaxtd.planning.policies import chunks


def greedy(values: np.ndarray) -> np.ndarray:
    """A mask of the best actions."""
    return values == row_max(values)[..., None]


def _usable(model: MDP, values: np.ndarray) -> np.ndarray:
    return (np.isfinite(values) | ~model.available).all((1, 2))


def _least_reward(model: MDP) -> float:
    """The smallest size of an expected reward that is not 0."""
    paid = np.abs(dynamics(model).reward)
    return paid.min(initial=np.inf, where=paid > 0)


def _best(model: MDP, discount: float, horizon: float) -> tuple[float, float]:
    """The best return from the start, and the least shortfall that is more than rounding."""
    values = (
        optimum(model, discount).values
        if horizon == np.inf
        else best_within(model, discount, int(horizon))
    )
    # A vast value elsewhere must not hide what matters beside the start's, or beside a reward.
    sizes = np.abs(values)
    telling = max(model.start @ sizes, model.cached("least reward", lambda: _least_reward(model)))
    return model.start @ values, min(1e-12 * sizes.max(), 1e-9 * telling)


def regrets(
    model: MDP,
    values: np.ndarray,
    discount: np.ndarray,
    horizon: np.ndarray,
    endless: np.ndarray,
    threads: int = 1,
) -> np.ndarray:
    """The regret of each run's greedy policy, or NaN if its values are not finite."""
    found, usable = np.full(len(values), np.nan), np.empty(len(values), bool)
    chosen = np.empty((len(values), -(-model.available.size // 8)), np.uint8)
    for part in chunks(len(values), model.available.size):
        chosen[part] = policies.pack(greedy(values[part]) & model.reachable[:, None])
        usable[part] = _usable(model, values[part])
    if not usable.any():
        return found

    spans = np.where(endless & (discount < 1), np.inf, horizon)
    # As complex numbers, pairs sort quickly.
    pairs, limit = np.unique((spans + 1j * discount)[usable], return_inverse=True)
    limits = np.column_stack([pairs.imag, pairs.real])
    best, least = np.array([_best(model, *row) for row in limits.tolist()])[limit].T
    gap = best - policies.returns(model, chosen[usable], limits, limit, threads)
    found[usable] = np.where(gap > least, gap, 0)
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
    distinct, which = np.unique(discount, return_inverse=True)
    found, exact = np.empty(len(values)), np.empty((len(distinct), len(model.states)))
    for row, gamma in enumerate(distinct.tolist()):
        exact[row] = optimum(model, gamma).values if strict else optimal_values(model, gamma)
    for part in chunks(len(values), model.available.size):
        errors = (row_max(values[part]) - exact[which[part]])[:, model.reachable]
        errors = np.sqrt((np.ascontiguousarray(errors) ** 2).mean(1))
        found[part] = np.where(_usable(model, values[part]), errors, np.nan)
    return found
