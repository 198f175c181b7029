import math

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, quick_train, read, weather, write
from scipy.signal import lfilter

from stforecast import InputError
from stforecast.config.overrides import resolve_call
from stforecast.data.sensor_data import read_sources
from stforecast.features import graph as graphing
from stforecast.features.preparation import prepare
from stforecast.graphs.builders import nearest_graph, nearest_pairs

KM_A_DEGREE = 6371.0088 * math.pi / 180


def weights_of(nodes=None, edges=None, data=None, **settings):
    data = weather(("007", "10", "NA"), 300) if data is None else data
    given = {"data.files": data, "data.nodes": nodes, "data.edges": edges}
    resolved, tables = resolve_call(given, None, {f"graph.{key}": value for key, value in settings.items()})
    sensor_data = read_sources(resolved, tables)
    graph = prepare(sensor_data, resolved).windows.features.nodes.graph
    return {(graph.nodes[a], graph.nodes[b]): w for a, b, w in zip(*graph.edges, graph.weights, strict=True)}


def places(**columns):
    return pd.DataFrame({"id": ["007", "10", "NA"], "latitude": [0, 0, 0], "longitude": [0, 1, 3]} | columns)


@pytest.mark.parametrize(
    ("points", "degrees"),
    [([(0, 179), (0, -179)], 2), ([(0, 359), (0, 1)], 2), ([(89, 0), (89, 180)], 2), ([(5, 5), (5, 5)], 0)],
)
def test_distances_follow_the_great_circle(points, degrees):
    pairs, distances = nearest_pairs(np.array(points, float), True, 8)
    assert pairs.tolist() == [[0, 1], [1, 0]]
    assert distances == pytest.approx(degrees * KM_A_DEGREE)


def test_neighbours_get_a_gaussian_of_their_distance():
    width = (1 + 1 + 2) / 3
    near, far = math.exp(-((1 / width) ** 2)), math.exp(-((2 / width) ** 2))
    expected = {("007", "10"): near, ("10", "007"): near, ("10", "NA"): far, ("NA", "10"): far}
    assert weights_of(places(), neighbours=1) == pytest.approx(expected)


def test_sensors_all_at_one_spot_are_neighbours():
    assert nearest_graph(("A", "B"), np.zeros((2, 2)), True, 8).weights.tolist() == [1, 1]


def test_a_node_table_is_joined_by_id(tmp_path):
    extra = pd.concat([places(), pd.DataFrame({"id": ["7"], "latitude": [999], "longitude": [0]})])
    extra.iloc[::-1].replace("NA", "na").rename(columns={"id": "Kennung"}).to_csv(tmp_path / "nodes.csv")
    assert weights_of(tmp_path / "nodes.csv") == weights_of(places())


def test_row_numbers_are_not_taken_for_ids():
    data = weather(("1", "2", "3"), 300)
    named = places(id=[3, 1, 2])
    numbered = named.rename(columns={"id": "logger"}).assign(**{"": [1, 2, 3]}).iloc[:, ::-1]
    assert weights_of(numbered, data=data) == weights_of(named, data=data)
    with pytest.raises(InputError, match="could each be the node ids"):
        weights_of(numbered.rename(columns={"": "rank"}), data=data)


def test_with_edges_a_node_table_needs_no_coordinates():
    assert len(weights_of(places()[["id"]], pd.DataFrame({"source": ["10"], "target": ["NA"]}))) == 2


def test_edges_are_joined_by_id_and_made_two_way(caplog):
    edges = pd.DataFrame({"to": ["10", "007", "NA", "NA"], "from": ["007", "10", "NA", "7"], "weight": [2, 5, 1, 1]})
    assert weights_of(edges=edges) == {("007", "10"): 5, ("10", "007"): 5}
    assert "left out 1 edges of '7'" in caplog.text
    assert "no neighbour for 'NA'" in caplog.text


def test_nearer_means_heavier():
    weights = weights_of(edges=pd.DataFrame({"source": ["007", "10"], "target": ["10", "NA"], "distance": [100, 300]}))
    assert (weights["007", "10"], weights["10", "NA"]) == pytest.approx((math.exp(-0.25), math.exp(-2.25)))


def test_correlations_come_from_the_training_period():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 400))
    follower = np.where(np.arange(400) < 280, first, 50 * second) + random.normal(0, 0.5, 400)
    weights = weights_of(data=long_table("ABC", x=np.column_stack([first, second, follower])), neighbours=1)
    assert weights["A", "C"] == pytest.approx(np.corrcoef(first[:280], follower[:280])[0, 1], abs=1e-4)
    assert weights.get(("B", "C"), 0) < 0.2


def test_none_has_no_edges_whatever_is_given():
    assert weights_of(places(), kind="none") == {}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"nodes": places(latitude=[0, 118, 0])}, "row 2, column 'latitude': 118 for node '10'"),
        ({"nodes": places(id=["x", "y", "z"])}, "no column holds the data's node ids"),
        ({"nodes": places(id=["10", "10", "NA"])}, "'10' is listed twice"),
        ({"nodes": places().drop(columns="latitude")}, "no coordinates"),
        ({"edges": pd.DataFrame({"source": ["a"], "target": ["b"]})}, "no edge joins"),
        ({"edges": pd.DataFrame({"source": ["10"], "target": ["NA"], "weight": [-1]})}, "row 1, column 'weight'"),
        ({"edges": pd.DataFrame({"source": ["10"], "target": ["NA"], "value": [3]})}, "a weight or a distance"),
        ({"kind": "edges"}, "--edges"),
        ({"kind": "nearest"}, "--nodes"),
    ],
)
def test_bad_graph_input_is_refused(tables, message):
    with pytest.raises(InputError, match=message):
        weights_of(**tables)


SQUARE = np.array([[1, 0.5, 0.25], [0.5, 1, 0], [0.25, 0, 1]])  # of NA, 007 and 10


def wide(columns=("NA", "007", "10")):
    return weather(columns, 300).pivot(index="time", columns="node", values="temp")[list(columns)]


@pytest.mark.parametrize("form", ["ids above and beside", "ids above", "numbered", "bare", "npy"])
def test_a_square_matrix_is_joined_by_its_ids_or_else_in_the_datas_order(tmp_path, form):
    path = tmp_path / ("graph.npy" if form == "npy" else "graph.csv")
    if form == "npy":
        np.save(path, SQUARE)
    elif form.startswith("ids"):
        matrix = pd.DataFrame(SQUARE, wide().columns, wide().columns).iloc[::-1, ::-1]
        (matrix.iloc[::-1] if "beside" in form else matrix).to_csv(path, index="beside" in form)
    else:
        pd.DataFrame(SQUARE).to_csv(path, index=form == "numbered", header=form == "numbered")
    expected = {("NA", "007"): 0.5, ("007", "NA"): 0.5, ("NA", "10"): 0.25, ("10", "NA"): 0.25}
    assert weights_of(edges=path, data=wide()) == expected


def test_a_bare_matrix_needs_an_order_that_a_long_table_does_not_give():
    with pytest.raises(InputError, match="no order"):
        weights_of(edges=pd.DataFrame(SQUARE))
    assert weights_of(places().iloc[[2, 0, 1]], pd.DataFrame(SQUARE))["NA", "10"] == 0.25


@pytest.mark.parametrize(
    "text",
    ["0,100,300\n100,0,200\n300,200,0\n", "NA,NA,0\nNA,007,100\nNA,10,300\n007,10,200\n"],
    ids=["matrix", "list"],
)
def test_numbers_without_a_header_are_distances_if_a_node_is_at_none_from_itself(tmp_path, text):
    weights = weights_of(edges=write(tmp_path, text), data=wide())
    assert [weights["NA", "007"], weights["NA", "10"]] == pytest.approx(np.exp([-0.25, -2.25]))


def test_a_node_without_coordinates_is_linked_to_the_one_that_it_follows(caplog):
    first, second = np.random.default_rng(0).normal(size=(2, 400))
    data = long_table(("007", "10", "NA"), x=np.column_stack([first, second, 2 * first]))
    weights = weights_of(places()[:2], data=data, neighbours=1)
    assert {pair for pair in weights if pair[0] < pair[1]} == {("007", "10"), ("007", "NA")}
    assert "no coordinates for 'NA'" in caplog.text


def test_a_large_network_is_correlated_over_the_end_of_its_training_period(monkeypatch):
    monkeypatch.setattr(graphing, "_READINGS_CORRELATED", 1)
    monkeypatch.setattr(graphing, "_FEWEST_STEPS_CORRELATED", 100)
    first, second = np.random.default_rng(0).normal(size=(2, 400))
    follower = np.where((np.arange(400) >= 180) & (np.arange(400) < 280), first, second)
    weights = weights_of(data=long_table("ABC", x=np.column_stack([first, second, follower])), neighbours=1)
    assert weights["A", "C"] == pytest.approx(1, abs=1e-4)


def test_the_order_of_an_edge_list_does_not_matter():
    edges = pd.DataFrame({"source": ["007", "10", "007"], "target": ["10", "NA", "NA"], "distance": [5, 5, 5]})
    assert list(weights_of(edges=edges, neighbours=1).items()) == list(
        weights_of(edges=edges[::-1], neighbours=1).items()
    )


def test_the_true_graph_beats_none_where_one_node_copies_another_three_steps_later():
    wandering = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=2003))
    data = long_table("AB", x=np.column_stack([wandering[3:], wandering[:-3]]))
    edges = pd.DataFrame({"from": ["A"], "to": ["B"]})
    budget = {"train.steps": 100, "train.learning_rate": 0.02, "train.batch_size": 32, "model.hidden": 16}
    linked, apart = (
        quick_train(data, budget | {"graph.kind": kind}, edges=edges).metrics["test"]["mae"]
        for kind in ("edges", "none")
    )
    assert linked < 0.9 * apart


@pytest.mark.parametrize(
    "header",
    [["from_sensor", "to_sensor", "road distance"], ["a", "b", "dist_m"], ["origin_id", "destination_id", "cost"]],
)
def test_an_edge_list_may_name_its_columns_in_its_own_way(header):
    edges = pd.DataFrame([["007", "10", 100], ["10", "NA", 300]], columns=header)
    assert weights_of(edges=edges)["10", "NA"] == pytest.approx(math.exp(-2.25))


def test_ids_that_a_spreadsheet_turned_into_numbers_still_match_with_a_notice(caplog):
    assert weights_of(places(id=["7", "10.0", "NA"])) == weights_of(places())
    assert "took '7', '10.0' for '007', '10'" in caplog.text
    assert weights_of(edges=pd.DataFrame({"from": [7], "to": [10]})) == {("007", "10"): 1, ("10", "007"): 1}


def test_x_and_y_place_the_nodes_of_a_long_table_unless_they_change():
    table = long_table("AB", speed=[[1, 2], [3, 4]])
    panel = read(table.assign(x=[0, 500] * 2, y=[7, 9] * 2))
    assert (panel.variables, panel.coordinates.points.tolist()) == (("speed",), [[0, 7], [500, 9]])
    assert not panel.coordinates.geographic
    assert read(table.assign(x=range(4), y=1)).variables == ("speed", "x", "y")


@pytest.mark.parametrize("loop", ["nan", "inf"])
def test_a_bare_matrix_may_have_no_number_on_its_diagonal(tmp_path, loop):
    matrix = "{0},0.5,0\n{1}\n0,0.25,{0}\n"
    given, plain = (write(tmp_path, matrix.format(own, f"0.5,{own},0.25"), f"weights{own}.csv") for own in (loop, "1"))
    np.testing.assert_array_equal(weights_of(edges=given, data=wide()), weights_of(edges=plain, data=wide()))
