"""Tables and mazes as people save them."""

import pandas as pd
import pytest

import jaxtd as td
from tests.helpers import generated

TABLE = """state,action,next_state,probability,reward
NA,go,007,0.25,-1.5
NA,go,café,0.75,2
NA,wait,NA,1,-1
007,go,café,1,0.5
"""
MAZE = "XXXXX\nXS GX\nX X X\nXXXXX\n"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "model.txt").write_bytes(text.encode(encoding))
        return tmp_path / "model.txt"

    return write


def test_labels_stay_as_typed_and_gaps_have_their_meaning(file):
    model = td.MDP.from_table(file(TABLE), start="NA")
    assert model.states.tolist() == ["NA", "007", "café"]
    assert model.terminal.tolist() == [False, False, True]
    assert model.available[:2].tolist() == [[True, True], [True, False]]
    assert td.solve_MDP(model).policy.V["NA"] == 0.25 * (-1.5 + 0.5) + 0.75 * 2


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "\n" + TABLE.replace("\n", "\n\n,,,,\n"),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("next_state", " Next State").replace("reward", "REWARD"),
        TABLE.replace("0.25", "1/4").replace("0.75", "75%"),
        TABLE.replace("café,1", "cafe\u0301,1"),
        "sep=,\n" + TABLE.rstrip(),
    ],
)
def test_a_table_saved_another_way_is_the_same_model(file, text):
    expected = td.MDP.from_table(file(TABLE)).to_table()
    pd.testing.assert_frame_equal(td.MDP.from_table(file(text)).to_table(), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("0.75", "most"), "line 3: probability 'most' is not a number"),
        (
            TABLE.replace("0.75", "0.7"),
            "line 2: State 'NA', action 'go': the probabilities sum to 0.95",
        ),
        (TABLE.replace("-1\n", "\n"), "line 4: reward '' is not a number"),
        (TABLE.replace("wait", ""), "line 4: action '' is empty"),
        (TABLE.replace("0.5\n", "0,5\n"), "line 5"),
        ("state;action;next_state;probability;reward\na;b;c;1;1,000", "line 2.*ambiguous"),
        ("state;action;next_state;probability;reward\na;b;c;1;1.000", "line 2.*ambiguous"),
        ("state;action;next_state;probability;reward;noise\na;b;c;1;1;1.500", "noise.*ambiguous"),
        ("state;action;next_state;probability;reward\na;b;c;1,0;1.5", "line 2.*a point among"),
        (TABLE.replace("reward", "cost"), "'reward' is missing"),
        (TABLE.split("\n")[0], "empty"),
        ("", "no header"),
    ],
)
def test_a_bad_table_names_the_line(file, text, message):
    with pytest.raises(ValueError, match=message):
        td.MDP.from_table(file(text))


@pytest.mark.parametrize(
    ("number", "value"),
    [
        *((x, 1200.5) for x in ("1,200.5", "1.200,5", "1\u00a0200,5", "1'200.5")),
        *((x, -1e6) for x in ("-1,000,000", "-1.000.000", "\u22121 000 000", "-1.000.000,000")),
    ],
)
def test_thousands_separators_that_can_mean_only_one_thing(file, number, value):
    text = f"state;action;next_state;probability;reward\na;b;c;1;{number}"
    assert td.MDP.from_table(file(text)).to_table().reward[0] == value


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_a_frame_of_text_with_gaps(kind):
    rows = [["a", "go", "b", "1/4", "2,5", None, "yes"], ["a", "go", "a", "75%", "-1", "3", None]]
    columns = ["state", "action", "next_state", "probability", "reward", "noise", "terminal"]
    outcomes = td.MDP.from_table(pd.DataFrame(rows, columns=columns).astype(kind)).outcomes
    found = outcomes.probability, outcomes.reward, outcomes.noise, outcomes.ends
    assert [x[:2].tolist() for x in found] == [[0.25, 0.75], [2.5, -1], [0, 3], [True, False]]


CYCLE = pd.DataFrame(
    {"state": [1, 2], "action": "go", "next_state": [2, 1], "probability": 1, "reward": [3, 5]}
)


def test_next_states_that_are_all_spelled_another_way_are_refused(tmp_path):
    CYCLE.astype({"next_state": float}).to_csv(tmp_path / "floats.csv")
    for source, message in (
        (tmp_path / "floats.csv", "line 2: next_state '2.0' has no rows. If it is '2'"),
        (CYCLE.astype({"next_state": str}), r"'2' has no rows. If it is 2, .* \(state 1, "),
        (CYCLE.assign(state=["A", "B"], next_state=["b", "a"]), "If it is 'B'"),
    ):
        with pytest.raises(ValueError, match=message):
            td.MDP.from_table(source)


@pytest.mark.parametrize(
    ("next_states", "count"), [(["00", "01"], 4), (["1", "0.0"], 3), (["won", "lost"], 4)]
)
def test_other_next_states_without_rows_are_terminal(next_states, count):
    model = td.MDP.from_table(CYCLE.assign(state=["0", "1"], next_state=next_states))
    assert model.terminal.tolist() == [False, False] + [True] * (count - 2)


@pytest.mark.parametrize("header", ["done", "Terminated", "is_terminal", "ends"])
def test_ends_under_another_header_are_not_dropped(tmp_path, header):
    marked = CYCLE.assign(**{header: [False, True]})
    marked.to_csv(tmp_path / "marked.csv")
    for source, place in ((marked, "Row 1"), (tmp_path / "marked.csv", "line 3")):
        with pytest.raises(ValueError, match=f"{place}: '{header}' is true"):
            td.MDP.from_table(source)
    renamed = td.MDP.from_table(marked.rename(columns={header: "terminal"}))
    assert td.solve_MDP(renamed).policy.V.tolist() == [8, 5]
    # Where it says nothing new, or holds no flags, it is one more column that does not matter.
    assert td.solve_MDP(td.MDP.from_table(marked.assign(next_state=[2, 3]))).policy.V[1] == 8
    assert not td.MDP.from_table(CYCLE.assign(**{header: ["yes", "in May"]})).can_end


def test_another_encoding_is_refused(file):
    with pytest.raises(ValueError, match="line 3: this is not UTF-8"):
        td.MDP.from_table(file(TABLE, "cp1252"))


@pytest.mark.parametrize("model", [generated(0), td.models.maximization_bias(), td.models.maze()])
def test_a_written_table_reads_back(model, tmp_path):
    table = model.to_table(tmp_path / "model.csv")
    for source, text in ((table, False), (tmp_path / "model.csv", True)):
        again = td.MDP.from_table(source).to_table()
        expected = table.astype(dict.fromkeys(table.columns[:3], str)) if text else table
        rows = [sorted(x.itertuples(index=False)) for x in (again, expected)]
        assert rows[0] == rows[1]


def test_labels_are_not_written_as_formulas(tmp_path):
    labels = ["=1+1", "@x", "'=y", "-2"]
    model = td.MDP.from_function(lambda s, a: [(1, "-2", 1)], labels, ["+go"])
    model.to_table(tmp_path / "model.csv")
    assert "\n'=1+1,'+go,-2," in (tmp_path / "model.csv").read_text()
    assert td.MDP.from_table(tmp_path / "model.csv").states.tolist() == labels


@pytest.mark.parametrize(
    "text",
    [
        MAZE,
        MAZE.replace("X", "#").replace(" ", "."),
        "\ufeff" + MAZE.replace("\n", "\r\n"),
        "\n" + MAZE.lower().replace("\n", "  \n") + "\n",
    ],
)
def test_a_maze(file, text):
    model = td.read_maze(file(text))
    assert len(model.states) == 5 and td.solve_MDP(model).policy.V["s(2,2)"] == 98


def test_maze_options(file):
    model = td.read_maze(file("SG"), slip=0.4, step_reward=-2, goal_reward=10)
    assert td.solve_MDP(model).policy.V["s(1,1)"] == pytest.approx(10 - 2 / 0.7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S.?G", "line 1, column 3"),
        ("S..\n.G\n", "line 2"),
        ("..G", "no start"),
        ("S..", "no goal"),
        ("", "no start"),
    ],
)
def test_a_bad_maze(file, text, message):
    with pytest.raises(ValueError, match=message):
        td.read_maze(file(text))
