"""A user's function counts for what it computes when it is given, not for which object it is."""

import dataclasses
import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtd as td
from jaxtd import core
from jaxtd.core.schedules import as_schedule
from jaxtd.recording import Recording
from jaxtd.runs import own_code, plan, settings
from tests.helpers import assert_same, compilations, generated

# Four episodes of one step, which pays 1, leave a value of 1 less the product of (1 - alpha).
ONE_STEP = td.MDP.from_outcomes([[[0]]], 1, 1, ends=True)


def learned(method=None, **options):
    return td.solve_MDP_TD(ONE_STEP, method, n=4, **options).Q.iloc[0, 0]


def test_a_schedule_is_used_with_its_variables_as_they_now_stand():
    table = np.zeros(5)

    def halved(t):
        return size / 2

    def looked_up(t):
        return jnp.asarray(table)[jnp.minimum(t, 4).astype(int)]

    for size in (1.0, 0.5):
        table[:] = size / 2
        assert learned(alpha=halved) == learned(alpha=looked_up) == 1 - (1 - size / 2) ** 4
    size = 3.0
    with pytest.raises(ValueError, match=r"gives 1\.5 at t=1"):
        learned(alpha=halved)


@dataclasses.dataclass
class Flat:
    size: float

    def __call__(self, t):
        return self.size


@pytest.mark.parametrize("size", [1, 0.5])
def test_so_is_an_object_that_can_be_called_even_if_it_ignores_t(size):
    assert learned(alpha=Flat(size)) == 1 - (1 - size) ** 4


def test_so_is_a_method():
    class Bonus(core.Method):
        def target(self, step):
            return step.reward + bonus

    class Update(core.Method):
        def update(self, table, step):
            table.learn(step.state, step.action, step.reward + bonus)

    for bonus in (1, 2):
        assert learned(Bonus, alpha=1) == learned(Update, alpha=1) == 1 + bonus


def test_methods_that_use_their_table_differently_are_told_apart():
    def guarded(table, step, condition):
        with table.only_if(condition):
            table.set(step.state, 0, 1)

    uses = [
        lambda t, s: t.set(s.state, 0, 1),
        lambda t, s: t.set(s.state, 0, 2),
        lambda t, s: t.set(s.state, 1, 1),
        lambda t, s: t.set(s.next_state, 0, 1),
        lambda t, s: t.set(s.state, 0, 1, "N"),
        lambda t, s: t.set(s.state, None, np.array([1, 2])),
        lambda t, s: t.set(s.state, None, np.array([1, 3])),
        lambda t, s: t.learn(s.state, 0, 1),
        lambda t, s: t.learn(s.state, 0, t.get(s.state, 0)),
        lambda t, s: t.learn(s.state, 0, t.get(s.state, 1)),
        lambda t, s: t.count(s.state, 0),
        lambda t, s: t.count(s.state, 1),
        lambda t, s: guarded(t, s, s.ended),
        lambda t, s: guarded(t, s, s.over),
        lambda t, s: t.repeat(2, lambda i, _: t.set(i, 0, 1)),
        lambda t, s: t.repeat(3, lambda i, _: t.set(i, 0, 1)),
        lambda t, s: t.repeat(3, lambda i, _: t.set(i, 0, 2)),
    ]

    def code(use):
        agent = core.Agent(type("Use", (core.Method,), {"update": staticmethod(use)})(), None)
        return own_code.recorder(np.ones((3, 2), bool), "float32")(agent).code

    assert len({code(use) for use in uses * 2}) == len(uses)


class Soft(core.QLearning):
    epsilon: float = 0.0


def test_an_option_does_not_replace_a_setting_that_was_given_apart():
    with pytest.raises(ValueError, match=r"epsilon= would also replace Soft's own epsilon, 0\.05"):
        learned(Soft(epsilon=0.05), epsilon=0.3)
    for method in Soft(), Soft(epsilon=0.3):
        agent = settings.resolve(ONE_STEP, {"method": method, "epsilon": 0.3}).agent
        assert agent.method.epsilon == agent.epsilon.value == 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"method": [Soft(0.2), "q"], "epsilon": 0.5},
        {"method": [core.SarsaLambda(0.2), core.SarsaLambda(0.4)], "lambda_": [0.2, 0.9]},
        {"configs": {"short": {"method": core.NStepSarsa(2)}, "long": {}}, "n_step": 8},
    ],
)
def test_an_option_does_not_make_a_methods_label_untrue(options):
    with pytest.raises(ValueError, match=r"would replace the \w+ of"):
        td.sweep(ONE_STEP, n=1, **options)


def test_an_option_sets_a_lone_methods_setting_and_any_left_at_its_default():
    for method in Scaled(scale=2), [Scaled, Scaled(count=2)]:
        study = plan.fresh(ONE_STEP, {"method": method, "scale": [3, 4]}, None, 1, n=1)
        assert [x.agent.method.scale for x in study.settings[-2:]] == [3, 4]


class Scaled(core.Method):
    scale: float = 1.0
    count: int = 1

    def target(self, step):
        return step.reward * self.scale * self.count * np.float64(1)


@pytest.mark.parametrize("horizon", [10, 10**9], ids=["32-bit counts", "64-bit counts"])
def test_a_whole_number_for_a_float_setting_is_a_float(horizon):
    assert learned(Scaled, scale=2**40, alpha=1, horizon=horizon) == 2**40


def test_a_column_may_come_from_numpy():
    class Stored(core.Method):
        def columns(self, initial):
            return {"prize": np.full(len(initial), 1.5)}

        def update(self, table, step):
            table.learn(step.state, step.action, table.get(step.state, column="prize"))

    assert learned(Stored, alpha=1) == 1.5


class Rows(core.Method):
    def target(self, step):
        return jnp.stack([step.next_value, step.best_value])


class Doubled(Scaled):
    def columns(self, initial):
        return {"twice": jnp.zeros(2 * len(initial))}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Scaled(count=2**32 + 1), "Scaled's count is too large for int32"),
        (Scaled(1e300), "Scaled's scale is too large for float32"),
        (Scaled("much"), "Scaled's scale must be a number"),
        (core.SarsaLambda(5), r"lambda_ must be in \[0, 1\]"),
        (core.NStepSarsa(2**32 + 2), "n_step must be at most"),
        (core.NStepSarsa, "a default, or pass an instance"),
        (Rows, "A target is one number"),
        (Doubled, "Column 'twice' must be"),
    ],
)
def test_a_method_that_cannot_be_run_as_written_is_refused(method, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learned(method)


def test_a_subclass_need_define_no_hook():
    class Same(core.NStepSarsa):
        pass

    assert learned(Same(2), alpha=0.5) == 1 - 0.5**4


@pytest.mark.parametrize("matrix", [True, False])
def test_models_that_are_made_in_a_loop_keep_their_own_numbers(matrix):
    prizes, models = np.zeros(1), []

    def outcomes(state, action):
        return [(1, state, fee + jnp.asarray(prizes)[action], True)]

    for fee in (1, 2):
        prizes[:] = 10 * fee
        models.append(td.MDP.from_function(outcomes, 1, 1))
    assert [td.solve_MDP_TD(x, n=1, matrix=matrix).returns[1] for x in models] == [11, 22]


def test_a_model_goes_to_another_process_as_it_was_or_not_at_all():
    fee, key = 1, jax.random.key(0)
    model = td.MDP.from_function(lambda s, a: [(1, s, fee, jax.random.uniform(key) < 1)], 1, 1)
    assert pickle.loads(cloudpickle.dumps(model)).to_table().reward.tolist() == [1]
    fee = 2
    with pytest.raises(ValueError, match="changed since you gave it"):
        pickle.loads(cloudpickle.dumps(model)).to_table()
    assert model.to_table().reward.tolist() == [1]


def test_plain_python_keeps_its_meaning_though_jax_could_trace_it():
    added = td.MDP.from_function(lambda s, a: [(1, s, (s == 1) + (a == 1), True)], 3, 2)
    assert td.solve_MDP(added).policy.V.tolist() == [1, 2, 1]
    random = np.random.default_rng(0)
    drawn = td.MDP.from_function(lambda s, a: [(1, s, random.normal())], 3, 2)
    assert drawn.to_table().reward.nunique() == 6


def test_arithmetic_that_means_the_same_to_both_needs_no_table():
    model = td.MDP.from_function(lambda s, a: [(0.5, s, 1, 2), (0.5, (s + a) % 9, 1, 2)], 9, 2)
    assert td.solve_MDP_TD(model, n=1, matrix=False).returns[1] == 1


def test_schedules_of_one_form_share_a_program(caplog):
    def schedules(*starts):
        return [td.schedule_optax(optax.linear_schedule(x, x / 2, 4)) for x in starts]

    td.sweep(ONE_STEP, n=4, alpha=schedules(0.1, 0.2, 0.3), workers=1)
    with compilations(caplog) as compiled:
        starts = np.array([0.9, 0.5, 0.7])
        study = td.sweep(ONE_STEP, n=4, alpha=schedules(*starts.tolist()), workers=1)
    assert not compiled
    left = (1 - starts * (1 - np.arange(4)[:, None] / 8)).prod(0)
    np.testing.assert_allclose(study.data.Q.squeeze(), 1 - left, rtol=1e-6)


def test_powers_with_any_exponents_share_a_program(caplog):
    td.sweep(ONE_STEP, n=4, alpha=[lambda t: (t + 1) ** -0.5, lambda t: (t + 1) ** -1.0], workers=1)
    with compilations(caplog) as compiled:
        rates = [lambda t: (t + 1) ** -0.6, lambda t: (t + 2) ** -0.8]
        study = td.sweep(ONE_STEP, n=4, alpha=rates, workers=1)
    assert not compiled
    left = [np.prod(1 - rate(np.arange(1, 5))) for rate in rates]
    np.testing.assert_allclose(1 - study.data.Q.squeeze(), left, rtol=1e-5)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: t**-0.7,
        lambda t: 0.999**t,
        lambda t: (t - 1) ** 0.0 * 0.0**t,
        lambda t: 0.5 + 0.25 * (-1.0) ** t,
        lambda t: 0.5 ** (t // 100).astype(int),
        lambda t: 1 / jnp.ceil(t**0.5),
        lambda t: 1 / (t**0.5).astype(int),
        lambda t: jnp.where(t**0.5 <= 7, 1, 0.5),
        lambda t: jnp.sqrt(jnp.abs(7 - t**0.5) / 70),
        lambda t: 0.5 + 0.25 * (-1.0) ** ((t % 50) ** 2.0),
    ],
)
def test_a_power_keeps_its_value(rate):
    counts = np.arange(1, 5000, dtype="f4")
    found = jax.jit(jax.vmap(own_code.record(as_schedule(rate), "float32")))(counts)
    np.testing.assert_allclose(found, rate(jnp.asarray(counts)), rtol=1e-5)


def test_a_power_may_just_reach_1():
    rates = [lambda t, k=k: k / (t - 1 + k * k) ** 0.5 for k in np.arange(1.0, 30).tolist()]
    np.testing.assert_allclose(td.sweep(ONE_STEP, n=1, alpha=rates).data.Q, 1, rtol=1e-6)


def test_a_schedule_that_adds_products_is_the_same_at_every_width():
    def rate(t):
        return 0.3 * jnp.exp(-0.013 * t) + 0.27 * (1 / (1 + 0.07 * t))

    model = generated(0, discount=0.95, horizon=25)
    options = {"method": "expected_sarsa", "alpha": rate, "epsilon": rate, "n": 60}
    few = td.sweep(model, seeds=5, workers=1, **options)
    assert_same(few.solution(seed=0), td.solve_MDP_TD(model, **options))


def test_a_checkpoint_tells_schedules_of_one_form_apart(tmp_path):
    def alpha(t):
        return size / 2

    size = 1.0
    first = td.sweep(ONE_STEP, n=4, alpha=alpha, checkpoint=tmp_path)
    assert_same(td.sweep(ONE_STEP, n=4, alpha=alpha, checkpoint=tmp_path), first)
    size = 0.5
    with pytest.raises(ValueError, match="a different sweep"):
        td.sweep(ONE_STEP, n=4, alpha=alpha, checkpoint=tmp_path)


def looking_up(value):
    table = np.full(3, value, np.float32)
    return jax.jit(lambda t: jnp.asarray(table)[t.astype(int)])


def branching(value):
    return lambda t: jax.lax.cond(t > 1, lambda: t * value, lambda: t)


def drawing(seed):
    key = jax.random.key(seed)
    return lambda t: jax.random.uniform(key)


def calling_back(value):
    return lambda t: jax.pure_callback(lambda x: x * value, t, t)


def raising(exponent):
    return lambda t: t**exponent


@pytest.mark.parametrize("make", [looking_up, branching, drawing, calling_back, raising])
def test_functions_that_differ_out_of_sight_do_not_share_one(make):
    one, other = (Recording(make(x), np.float32(0), x64=False, lift=True) for x in (1, 2))
    assert one != other
