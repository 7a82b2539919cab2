"""The 1-step methods of Sutton and Barto (2018), chapter 6."""

from jax import Array

from jaxtd.core.access import once
from jaxtd.core.method import Method, Step
from jaxtd.core.rows import choose_at_least, maximum
from jaxtd.core.table import Table


class Sarsa(Method):
    """Equation 6.7."""

    def target(self, step: Step) -> Array:
        return step.reward + step.discount * step.next_value


class QLearning(Method):
    """Equation 6.8."""

    def target(self, step: Step) -> Array:
        return step.reward + step.discount * step.best_value


class ExpectedSarsa(Method):
    """Equation 6.9, under the behaviour policy."""

    def target(self, step: Step) -> Array:
        return step.reward + step.discount * step.expected_value


class DoubleQ(Method):
    """Equation 6.10. It acts on, and reports, the mean of its two estimates."""

    def columns(self, initial: Array) -> dict[str, Array]:
        return {"Q2": initial}

    def read(self, table: Table, state: Array) -> Array:
        return (table.get(state) + table.get(state, column="Q2")) / 2

    def reads_first(self, memory: None) -> bool:
        return type(self).update is DoubleQ.update

    def update(self, table: Table, step: Step) -> None:
        random = once(step.random)
        heads = random & 1 == 1
        chooser, judge = table.either(heads, "Q2", "Q"), table.either(heads, "Q", "Q2")
        row = table.get(step.next_state, column=chooser)
        best, _ = choose_at_least(row, maximum(row), random)
        ahead = table.get(step.next_state, once(best), judge)
        table.learn(step.state, step.action, step.reward + step.discount * ahead, column=chooser)
