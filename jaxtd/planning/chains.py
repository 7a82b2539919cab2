"""The exact values of a Markov chain with rewards: a model under a fixed policy."""

import numpy as np
from scipy.sparse import csgraph

from jaxtd.models.graph import reached
from jaxtd.planning.bellman import Dynamics
from jaxtd.planning.linear import Inverse, Solver
from jaxtd.planning.system import System

WATCHED = 1e5  # steps over which visits are counted to find an anchor


def closed_classes(chain: Dynamics) -> np.ndarray:
    """A label for each state that is in a class it never leaves, and -1 for the others."""
    count, labels = csgraph.connected_components(chain.onward, connection="strong")
    tails, heads = chain.onward.nonzero()
    leaks = np.zeros(count, bool)
    leaks[labels[tails[labels[tails] != labels[heads]]]] = True
    leaks[labels[chain.ending > 0]] = True
    return np.where(leaks[labels], -1, labels)


def _anchors(system: System, labels: np.ndarray) -> np.ndarray:
    """A state of each closed class that is often visited, so that returns to it are soon."""
    fading = system._replace(exits=np.full(len(labels), 1 / WATCHED))
    starts = np.random.default_rng(0).random((len(labels), 1))  # equal ones break iteration down
    visits = Inverse(fading.matrix().T.tocsr())(starts)[:, 0]
    order = np.argsort(-visits, kind="stable")
    return order[np.unique(labels[order], return_index=True)[1]]


def _recurrent(
    system: System, reward: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The reward per step, and the total beyond that, in closed classes."""
    if not reward.any():
        return reward, reward
    labels = np.unique(labels, return_inverse=True)[1]
    anchors, rest = _anchors(system, labels), np.ones(len(labels), bool)
    rest[anchors] = False
    inner, away = Solver(system.within(rest)), system.moves[anchors][:, rest]

    def means(*values: np.ndarray) -> np.ndarray:
        """Each one's total between visits to the anchor, over the steps between them."""
        columns = np.column_stack([*values, np.ones(len(labels))])
        *totals, steps = (columns[anchors] + away @ inner(columns[rest]))[labels].T
        return np.array(totals) / steps

    gain, size = means(reward, np.abs(reward))
    gain[np.abs(gain) <= 1e-11 * size] = 0
    bias = np.zeros(len(labels))
    bias[rest] = inner((reward - gain)[rest])
    return gain, bias - means(bias)[0]


def values(chain: Dynamics, discount: float) -> np.ndarray:
    """The expected discounted return from each state, which at discount 1 may be infinite.

    Where it oscillates for ever, as on a loop that pays +1 and -1, it is the long-run mean.
    """
    system = System.of(chain.onward, chain.ending, discount)
    labels = closed_classes(chain) if discount == 1 else np.full(len(chain.reward), -1)
    closed = labels >= 0
    if not closed.any():
        return Solver(system)(chain.reward)

    gain, total = np.zeros(len(closed)), np.zeros(len(closed))
    gain[closed], total[closed] = _recurrent(
        system.within(closed), chain.reward[closed], labels[closed]
    )
    passing, outer = Solver(system.within(~closed)), chain.onward[~closed]
    heads, tails = chain.onward.nonzero()
    earns, pays = reached(tails, heads, gain > 0), reached(tails, heads, gain < 0)
    if (earns & pays).any():
        # Where both can happen, the expected reward per step decides.
        gain[~closed], size = passing(outer @ gain), np.abs(gain)
        size[~closed] = passing(outer @ size)
        gain[np.abs(gain) <= 1e-11 * size] = 0
        earns, pays = earns & ~(pays & (gain <= 0)), pays & ~(earns & (gain >= 0))
    total[~closed] = passing((chain.reward - gain)[~closed] + outer @ total)
    return np.where(earns, np.inf, np.where(pays, -np.inf, total))
