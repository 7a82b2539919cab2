"""The front door: check the request, carry it out, and report what needs knowing."""

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from jaxtd import checks
from jaxtd.models import MDP
from jaxtd.planning import optimal
from jaxtd.results import files
from jaxtd.results.runs import Runs
from jaxtd.results.solution import Solution
from jaxtd.results.sweep import Sweep
from jaxtd.results.values import discount_of, model_of
from jaxtd.runs import encoding, engine, plan, verbose, workers
from jaxtd.runs.settings import METHODS

BUDGET = ("n", "steps", "record_every", "evaluate_every", "keep", "dtype", "matrix")


def _earlier(model: Any, continue_: bool) -> Runs | None:
    if checks.flag("continue_", continue_):
        if not isinstance(getattr(model, "source", None), Runs):
            raise TypeError(
                "continue_=True takes a learned Solution or Sweep in the model's place."
            )
        return model.source
    if isinstance(model, Solution | Sweep):
        raise TypeError(
            "To learn on from a result, pass continue_=True. To start again, pass its .model."
        )
    if not isinstance(model, MDP):
        raise TypeError(f"model must be an MDP, such as jaxtd.models.maze(), not {model!r}.")
    return None


def _warn(runs: Runs, earlier: Runs | None) -> None:
    arrays, notes = runs.arrays, []
    cuts = arrays["cuts"] - (earlier.arrays["cuts"] if earlier else 0)
    if cuts.any() and (count := cuts[runs.per_run("implied_cut")].sum()):
        notes.append(
            f"{count:,} episodes were cut at {checks.CUT:,} steps. Set horizon to choose the limit."
        )
    if count := arrays["diverged"].sum():
        notes.append(
            f"{count:,} of {runs.plan.runs:,} runs diverged: their values are not finite. "
            "See `diverged`."
        )
    if not runs.complete:
        advice = (
            " Pass it back with continue_=True to finish." if runs.plan.budget.resumable else ""
        )
        notes.append(f"Interrupted: the result is incomplete.{advice}")
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=4)


def _learn(model: Any, given: Mapping[str, Any], single: bool) -> Runs:
    options = {name: value for name, value in given.items() if value is not None}
    earlier = _earlier(model, options.pop("continue_", False))
    budget = {name: options.pop(name) for name in BUDGET if name in options}
    configs, seeds = options.pop("configs", None), options.pop("seeds", None)
    staffing = [options.pop(name, None) for name in ("executor", "devices", "workers")]
    checkpoint, progress = (
        options.pop("checkpoint", None),
        checks.flag("progress", options.pop("progress", True)),
    )
    level = options.pop("verbose", 0)
    level = int(level) if isinstance(level, bool) else checks.count("verbose", level, low=0)

    if earlier is None:
        request = plan.fresh(model, options, configs, seeds, **budget)
    else:
        request = plan.continued(
            earlier.plan, int(earlier.progress.max()), options, configs, seeds, **budget
        )
    if (single and request.runs > 1) or (single and request.axes):
        raise TypeError(
            f"solve_MDP_TD learns one run. To vary {next(iter(request.axes), 'seeds')}, use sweep."
        )
    plan.validate(request)
    printer = None
    if level > 1:
        if request.runs > 1 or staffing[0] is not None:
            raise ValueError(
                "verbose=2 prints every step, so it takes a single run and no executor."
            )
        at = [int(earlier.arrays[name][0]) if earlier else 0 for name in ("episodes", "length")]
        printer = verbose.StepPrinter(request.model, *at)
    if level:
        verbose.print_settings(request)

    crew = workers.hire(request.model, *staffing)
    previous = (earlier.plan, earlier.arrays) if earlier else None
    arrays = engine.execute(request, previous, crew, checkpoint, progress and not printer, printer)
    runs = Runs(request, arrays, encoding.versions())
    _warn(runs, earlier)
    return runs


def solve_MDP_TD(
    model: MDP | Solution,
    method: Any = None,
    *,
    n: int | None = None,
    steps: int | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    alpha: Any = None,
    epsilon: Any = None,
    n_step: float | None = None,
    lambda_: float | None = None,
    on_policy: bool | None = None,
    Q: Any = None,
    matrix: bool | None = None,
    continue_: bool = False,
    seed: int | None = None,
    progress: bool = True,
    verbose: int = 0,
    **options: Any,
) -> Solution:
    """Learn one run by temporal-difference control.

    An option left at None has the default below or, with `continue_`, the solution's value.

    Args:
        model: An MDP, or with `continue_` a Solution.
        method: "sarsa" (default), "expected_sarsa", "q_learning" or "q", "double_q", or a
            `jaxtd.core.Method`.
        n: The budget in episodes. Give this or `steps`.
        steps: The budget in environment steps.
        horizon: The steps after which an episode is cut. Default: the model's.
        discount: In (0, 1]. Default: the model's.
        alpha: The step size, or a schedule over the state's updates.
            Default: `schedule_exp(0.2, 0.01, end=0.05)`.
        epsilon: The exploration rate, or a schedule over episodes.
            Default: `schedule_exp(1, 0.1, end=0.1)`.
        n_step: The steps that Sarsa looks ahead, up to `math.inf`. Default: 1.
        lambda_: The trace decay, for Sarsa and Q-learning. Default: 0.
        on_policy: False makes Sarsa learn the greedy policy. Default: True.
        Q: Initial values: a number, a table, or a `(low, high)` range. Default: 0.
        matrix: False calls a JAX function model at each step. Default: True.
        continue_: Learn on from a Solution.
        seed: Stands for `jax.random.key(seed)`. Default: 0.
        progress: Show a bar once the work passes a second.
        verbose: 1 prints the settings, and 2 also every step.
        **options: `trace`, `temperature`, `dtype`, `record_every`, `evaluate_every`,
            `checkpoint`, `devices`, and the settings of your own method.
    """
    given = {
        name: x for name, x in locals().items() if name not in ("model", "options", "seed")
    } | options
    if "seeds" in given:
        raise TypeError("solve_MDP_TD takes one seed. For several seeds, use sweep.")
    return Solution.learned(
        _learn(model, given | {"seeds": None if seed is None else [seed]}, single=True)
    )


def sweep(
    model: MDP | Sweep,
    method: Any = None,
    *,
    seeds: Any = None,
    configs: Mapping[str, Mapping[str, Any]] | None = None,
    record_every: int | None = None,
    evaluate_every: int | None = None,
    keep: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    devices: Any = None,
    workers: int | None = None,
    **options: Any,
) -> Sweep:
    """Learn every combination of settings with every seed, on all cores or accelerators.

    Args:
        model: An MDP, or with `continue_=True` a Sweep.
        method: As in `solve_MDP_TD`, or a list.
        seeds: A count (seeds 0, 1, ...) or a list. Default: 1.
        configs: `{"label": {options}, ...}`, for settings that no product expresses.
        record_every: Store means over this many episodes or steps. Default: each episode, or a
            hundredth of a step budget.
        evaluate_every: Also store the exact regret and value error this often.
        keep: The variables to store, such as `("returns",)`. Default: all.
        checkpoint: A folder from which the same call resumes after a crash.
        executor: A `concurrent.futures.Executor` to run on, such as Dask's.
        devices: JAX devices, their numbers, or a platform such as "cpu". Default: all.
        workers: How many tiles to run at once. Default: as many as there is hardware for.
        **options: Those of `solve_MDP_TD`. A list, range or 1-D array for a setting sweeps it.
    """
    given = {name: x for name, x in locals().items() if name not in ("model", "options")} | options
    return Sweep(_learn(model, given, single=False))


def _iterate_values(
    model: MDP,
    discount: float | None = None,
    horizon: float | None = None,
    progress: bool = True,
    verbose: int = 0,
) -> Solution:
    steps = checks.count_or_infinity("horizon", np.inf if horizon is None else horizon)
    model = model.replace(discount=discount, horizon=horizon)
    found = (
        optimal.optimum(model, model.discount)
        if steps == np.inf
        else optimal.first_of(model, model.discount, int(steps))
    )
    solution = Solution(
        model, {"method": "VI", "discount": model.discount, "horizon": steps}, found
    )
    if verbose:
        print(solution)
    return solution


def solve_MDP(model: MDP | Solution, method: str = "DP:VI", **options: Any) -> Solution:
    """Solve exactly by value iteration ("DP:VI"), or learn with "TD:<method>".

    Value iteration takes `discount`, and `horizon` for the values with that many steps to go.
    """
    checks.one_of("method", method, ["DP:VI", *(f"TD:{name}" for name in METHODS)])
    if method != "DP:VI":
        return solve_MDP_TD(model, method.removeprefix("TD:"), **options)
    if unknown := options.keys() - {"discount", "horizon", "progress", "verbose"}:
        raise TypeError(
            f"Value iteration takes no {min(unknown)}. To learn, give a method such as 'TD:sarsa'."
        )
    if options.get("discount") is None:
        options["discount"] = discount_of(model)
    return _iterate_values(model_of(model), **options)


def load(path: str | os.PathLike[str]) -> Solution | Sweep:
    """Open a result written by `save`."""
    about, model, source = files.read(path)
    if not isinstance(source, Runs):
        return Solution(model, about["settings"], source)
    return Sweep(source) if about["kind"] == "Sweep" else Solution.learned(source)
