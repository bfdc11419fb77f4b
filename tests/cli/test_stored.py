"""Files that earlier versions wrote still open, whole. Never regenerate tests/fixtures/stored.

routing.csv is from commit f4a0d75. The others are as 7e5a927 writes them; its results have no
digest of their options.
"""

import csv
import json

import pytest
from program import FIXTURES, TINY, json_of, succeed

STORED = FIXTURES / "stored"


@pytest.mark.parametrize("name", ["routing.csv", "routing_with_batches.csv"])
def test_every_row_of_a_stored_routing_is_replayed(name):
    """A batch uses an expert once, however many of its tokens chose that expert."""
    uses = {"prefill": set(), "decode": set()}
    with (STORED / name).open() as file:
        for row in csv.DictReader(file):
            batch = row.get("batch", row["position"] if row["phase"] == "decode" else "prompt")
            uses[row["phase"]].add((batch, row["layer"], row["expert"]))
    result = json_of("replay", STORED / name, "--json")[0]
    for phase, expected in uses.items():
        assert result[phase]["hits"] + result[phase]["misses"] == len(expected)


def test_stored_results_are_kept_and_their_batch_resumes(tmp_path):
    stored, output = (STORED / "results.jsonl").read_bytes(), tmp_path / "out"
    output.write_bytes(stored)
    succeed("batch", "-m", TINY, "-i", STORED / "requests.jsonl", "-o", output)
    assert output.read_bytes().startswith(stored)
    results = map(json.loads, output.read_bytes().splitlines())
    statuses = [(result["custom_id"], result["response"]["status_code"]) for result in results]
    assert statuses == [("a", 200), ("b", 200)]
