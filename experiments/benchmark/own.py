"""Methods as a user would write them, beside the same rules in the baseline."""

import functools

import jax
import jax.numpy as jnp

import jaxtd as td
from experiments.benchmark import baseline, ratios
from experiments.benchmark.timing import rates, row, timed
from jaxtd import core


class Plain(core.Method):
    def target(self, step):
        return step.reward + step.discount * step.best_value


class Updating(core.Method):
    def update(self, table, step):
        ahead = table.get(step.next_state).max()
        table.learn(step.state, step.action, step.reward + step.discount * ahead)


class Mellowmax(core.Method):
    """Asadi and Littman (2017)."""

    def target(self, step):
        row = baseline.OMEGA * step.next_values
        ahead = (jax.nn.logsumexp(row) - jnp.log(len(row))) / baseline.OMEGA
        return step.reward + step.discount * ahead


class DynaQ(core.Method):
    """Sutton and Barto (2018), section 8.2."""

    planning: int = 5

    def columns(self, initial):
        none, zero = jnp.full(initial.shape, -1), jnp.zeros_like(initial)
        return {"next": none, "reward": zero, "discount": zero, "tried": none, "last": none[:, 0]}

    def update(self, table, step):
        def learn(state, action, next_state, reward, discount):
            table.learn(state, action, reward + discount * table.get(next_state).max())

        model = {"next": step.next_state, "reward": step.reward, "discount": step.discount}
        learn(step.state, step.action, *model.values())
        actions, new = len(step.next_values), table.get(step.state, step.action, "next") < 0
        last = table.get(0, column="last") + new
        with table.only_if(new):
            table.set(*divmod(last, actions), step.state * actions + step.action, "tried")
            table.set(0, None, last, "last")
        for name, value in model.items():
            table.set(step.state, step.action, value, name)

        def plan(i, _):
            pair = divmod(table.get(*divmod(step.draw(last + 1, i), actions), "tried"), actions)
            learn(*pair, *(table.get(*pair, name) for name in model))

        table.repeat(self.planning, plan)


CASES = {
    "Q-learning as an `update`": (Updating, ratios.Q),
    "mellowmax": (Mellowmax, {"method": "mellowmax"}),
    **{f"Dyna-Q, {n} updates a step": (DynaQ(n), ratios.Q | {"planning": n}) for n in (5, 50)},
}


def measure(quick):
    models = {
        "Dyna maze": (td.models.dyna_maze(), {}),
        "30 actions": (td.models.garnet(100, 30, 3), {"seeds": 256, "n": 100}),
    }
    row("your own method", *models, "first call, seconds", header=True)
    for name, (method, rule) in list(CASES.items())[: 1 if quick else None]:
        cells, first = [], []
        for model, size in list(models.values())[: 1 if quick else None]:
            work = ratios.WORK | ({"seeds": 4} if quick else size)
            works = (
                functools.partial(ratios.ours, model, method=method, **work),
                functools.partial(ratios.theirs, model, **rule | work),
            )
            ours, _ = (timed(functools.partial(each, n=1))[1] for each in works)  # both warm up
            first.append(ours)
            cells.append(ratios.cell(rates(*works, quick=quick)))
        row(name, *cells, f"{max(first):.1f}")
