from hypothesis import given
from hypothesis import strategies as st

from gdlab.results.store import Stored, merge
from tests.synthetic import run, stored

batches = st.dictionaries(st.integers(0, 5), st.integers(0, 3), min_size=1)


def part(last_steps, categorical):
    result = stored([run(seed=seed, last_step=step) for seed, step in last_steps.items()])
    if categorical:
        result.tables["curves"] = result.tables["curves"].astype({"run_id": "category"})
    return result


@given(batches, batches, st.booleans(), st.booleans())
def test_merging_is_updating_a_dict_of_runs(old, new, old_categorical, new_categorical):
    merged = merge(part(old, old_categorical), part(new, new_categorical))
    expected = {run(seed=seed)["run_id"]: step + 1 for seed, step in (old | new).items()}
    assert merged.tables["curves"]["run_id"].astype(str).value_counts().to_dict() == expected
    assert sorted(merged.tables["runs"]["run_id"]) == sorted(expected)


def test_only_keeps_the_asked_runs_in_the_asked_order():
    rows = [run(seed=0), run(seed=1, data="other"), run(seed=2)]
    ids = [rows[2]["run_id"], rows[0]["run_id"]]
    kept = stored(rows).only(ids)
    assert kept.tables["runs"]["seed"].tolist() == [2, 0]
    assert kept.tables["curves"]["run_id"].tolist() == [ids[0]] * 11 + [ids[1]] * 11
    assert kept.tables["curves"]["step"].tolist() == [*range(11)] * 2
    assert list(kept.manifest["data"]) == [rows[0]["data_id"]]


def test_every_config_and_data_set_stays_on_record():
    merged = Stored({}, {})
    for epochs, data in [(1, "a"), (2, "b"), (2, "b"), (3, "a")]:
        merged = merge(merged, stored([run(data=data, epochs=epochs)], config={"epochs": epochs}))
    assert merged.manifest["config"] == {"epochs": 3}
    assert merged.manifest["earlier_configs"] == [{"epochs": 1}, {"epochs": 2}]
    a, b = (merged.manifest["data"][run(data=data)["data_id"]]["edition"] for data in "ab")
    assert a > b
