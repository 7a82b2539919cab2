"""Read models from outcome arrays and from transition tensors."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtd import checks
from jaxtd.models.alignment import Order
from jaxtd.models.labels import Labels, as_labels, state_mask
from jaxtd.models.outcomes import Listed
from jaxtd.models.source import Source


def _named(states: Any, actions: Any, shape: tuple[int, ...]) -> tuple[pd.Index, pd.Index, Order]:
    """The model's labels, and the order that those which the user chose impose."""
    if isinstance(states, set | frozenset) or isinstance(actions, set | frozenset):
        raise TypeError("A set has no order to match the arrays by. Give the labels as a list.")
    found = as_labels(states, "state", shape[0]), as_labels(actions, "action", shape[1])
    pairs = zip((states, actions), found, strict=True)
    chosen = [None if x is None or isinstance(x, numbers.Integral) else y for x, y in pairs]
    return *found, Order(*chosen)


def _source(
    listed: Listed, available: Any, terminal: Any, states: pd.Index, actions: pd.Index, order: Order
) -> Source:
    shape = len(states), len(actions)
    if available is not None:
        available = order.put("available", available)
        if np.shape(available) != shape:
            raise ValueError(f"available must have shape {shape}, not {np.shape(available)}.")
        listed = listed.select(checks.flags("available", available).ravel()[listed.pair])
    return Source(states, actions, listed, state_mask(states, terminal, "terminal", order))


def read_outcomes(
    next_state: Any,
    probability: Any,
    reward: Any,
    ends: Any,
    noise: Any,
    available: Any,
    terminal: Any,
    states: Labels | None,
    actions: Labels | None,
) -> Source:
    """Read (states, actions, outcomes) arrays."""
    shape = np.shape(next_state)
    if len(shape) != 3 or 0 in shape[2:]:
        raise ValueError(f"next_state must have shape (states, actions, outcomes), not {shape}.")
    states, actions, order = _named(states, actions, shape)
    next_state = np.asarray(order.put("next_state", next_state))
    if next_state.size and next_state.dtype.kind not in "iu":
        raise TypeError(f"next_state must hold integer positions, not {next_state.dtype}.")

    def spread(name: str, values: Any, read: Any = checks.floats) -> Any:
        if values is None:
            return None
        values = read(name, order.put(name, values))
        if values.ndim > 3 or any(
            n not in (1, m) for n, m in zip(values.shape, shape, strict=False)
        ):
            raise ValueError(f"{name} has shape {values.shape}, which does not fit {shape}.")
        return np.broadcast_to(
            values.reshape(values.shape + (1,) * (3 - values.ndim)), shape
        ).ravel()

    probability, reward = spread("probability", probability), spread("reward", reward)
    pair = np.repeat(np.arange(shape[0] * shape[1], dtype=np.int32), shape[2])
    # An action with no outcomes at all is unavailable if a reward of -inf says so.
    empty = ~probability.reshape(-1, shape[2]).any(1)
    if empty.any():
        probability = np.where(empty[pair] & (reward == -np.inf), 1, probability)
    flags = spread("ends", ends, checks.flags)
    listed = Listed(pair, next_state.ravel(), probability, reward, flags, spread("noise", noise))
    return _source(listed, available, terminal, states, actions, order)


def _per_action(name: str, tensor: Any) -> list[Any] | None:
    """The matrices of a list that holds sparse ones, or None for any other input."""
    listlike = isinstance(tensor, list | tuple) or getattr(tensor, "dtype", None) == np.dtype(
        object
    )
    if not listlike or not any(sparse.issparse(x) or getattr(x, "ndim", 0) == 2 for x in tensor):
        return None
    if isinstance(tensor, list | tuple) and not any(map(sparse.issparse, tensor)):
        return None
    matrices = [sparse.csr_array(x, dtype=float) for x in tensor]
    size = matrices[0].shape[0]
    for action, matrix in enumerate(matrices):
        if matrix.shape != (size, size):
            raise ValueError(f"{name}[{action}] has shape {matrix.shape}, not {(size, size)}.")
    return matrices


def _action_axis(shape: tuple[int, ...], given: int | None) -> int:
    fits = [axis for axis in (0, 1) if len(shape) == 3 and shape[1 - axis] == shape[2]]
    if given is not None and given not in (0, 1):
        raise ValueError(f"action_axis must be 0 or 1, not {given!r}.")
    if not fits or (given is not None and given not in fits):
        wanted = "(A, S, S) or (S, A, S)" if given is None else ("(A, S, S)", "(S, A, S)")[given]
        raise ValueError(f"P must have shape {wanted}, not {shape}.")
    if given is None and len(fits) == 2 and shape[0] > 1:
        raise ValueError(
            f"P of shape {shape} could be (A, S, S) or (S, A, S). "
            "Give action_axis=0 or action_axis=1."
        )
    return fits[0] if given is None else given


def _split(name: str, tensor: Any) -> tuple[Any, tuple[int, ...], bool]:
    """A tensor, its shape, and whether it is a list of matrices by action."""
    if matrices := _per_action(name, tensor):
        return matrices, (len(matrices), *matrices[0].shape), True
    tensor = tensor if sparse.issparse(tensor) else checks.floats(name, tensor)
    return tensor, tensor.shape, False


def _matrices(tensor: Any, axis: int) -> list[Any]:
    if isinstance(tensor, list):
        return tensor
    slices = [tensor[:, a] if axis else tensor[a] for a in range(tensor.shape[axis])]
    return [x.tocsr() if sparse.issparse(x) else x for x in slices]


def _at_outcomes(
    name: str, tensor: Any, axis: int, shape: tuple[int, int], listed: Listed
) -> np.ndarray:
    """Look a reward-like tensor up at each outcome."""
    states, actions = shape
    tensor, given, by_action = _split(name, tensor)
    if given in ((), (states,), (states, 1), shape):
        dense = tensor.toarray() if sparse.issparse(tensor) else tensor
        dense = dense.reshape(states, -1) if given else dense
        return np.broadcast_to(dense, shape).astype(float).ravel()[listed.pair]
    like_p = (actions, states, states) if by_action or axis == 0 else (states, actions, states)
    if given != like_p:
        raise ValueError(f"{name} must have shape {(states,)}, {shape} or {like_p}, not {given}.")
    values = np.empty(len(listed.pair))
    order = np.argsort(listed.pair % actions, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(listed.pair % actions, minlength=actions))[:-1])
    for matrix, at in zip(_matrices(tensor, axis), groups, strict=True):
        if sparse.issparse(matrix) and not matrix.has_canonical_format:
            matrix = matrix.tocoo().tocsr()  # sorted rows make each look-up a binary search
        values[at] = matrix[listed.pair[at] // actions, listed.next_state[at]]
    return values


def read_tensors(
    P: Any,
    R: Any,
    noise: Any,
    action_axis: int | None,
    available: Any,
    terminal: Any,
    states: Labels | None,
    actions: Labels | None,
) -> Source:
    """Read transition and reward tensors without making a sparse one dense."""
    tensor, given, by_action = _split("P", P)
    if 0 in given:
        raise ValueError(f"The model is empty: P has shape {given}.")
    if by_action and action_axis not in (None, 0):
        raise ValueError(
            "A list of sparse matrices has one matrix per action, so action_axis is 0."
        )
    axis = _action_axis(given, 0 if by_action else action_axis)
    shape = given[2], given[axis]
    states, actions, order = _named(states, actions, shape)
    cube = ("state", "action", "state") if axis else ("action", "state", "state")
    if (ordered := order.put("P", P, cube)) is not P:
        tensor = _split("P", ordered)[0]
    R, noise = order.put("R", R, cube), order.put("noise", noise, cube)
    stacked = sparse.vstack([sparse.csr_array(x) for x in _matrices(tensor, axis)], format="csr")
    stacked = stacked[np.arange(stacked.shape[0]).reshape(shape[::-1]).T.ravel()]

    # An empty row gets an outcome of probability 0, so that validation sees it.
    sizes = np.diff(stacked.indptr)
    empty = np.flatnonzero(sizes == 0)
    next_state, probability = stacked.indices, stacked.data.astype(float, copy=False)
    if len(empty):
        next_state = np.insert(next_state, stacked.indptr[empty], empty // shape[1])
        probability = np.insert(probability, stacked.indptr[empty], 0)
    pair = np.repeat(np.arange(len(sizes), dtype=np.int32), np.maximum(sizes, 1))
    listed = Listed(pair, next_state, probability, probability)
    reward = _at_outcomes("R", R, axis, shape, listed)
    probability[(sizes == 0)[pair] & (reward == -np.inf)] = 1
    spread = None if noise is None else _at_outcomes("noise", noise, axis, shape, listed)
    listed = listed._replace(reward=reward, noise=spread)
    return _source(listed, available, terminal, states, actions, order)
