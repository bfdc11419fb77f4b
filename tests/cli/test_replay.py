"""Playing a recorded routing to the expert cache's policy."""

import numpy as np
import pytest
import yaml
from program import FIXTURES, ROOT, TINY, json_of, refuse, succeed, write_yaml

HEADING = "phase,position,layer,expert,weight\n"


def replay(path, *arguments):
    results = json_of("replay", path, "--json", *arguments)
    return {(round(100 * result["resident"]), result["policy"]): result for result in results}


@pytest.fixture(scope="module")
def routing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    run = ("run", "--device", "cpu", "-n", 240, "--ignore-eos", "--seed", 1)
    succeed(*run, "--trace", folder, "--no-fxt")
    return folder / "routing.csv"


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    """The experts that IBM's Granite 3.1 1B-A400M chose for 200 tokens, by layer, and a
    small model with as many."""
    folder = tmp_path_factory.mktemp("granite")
    chosen = np.load(FIXTURES / "granite_routing.npz")["experts"]
    lines = [f"decode,{at},{layer},{e},1\n" for (at, layer, _), e in np.ndenumerate(chosen)]
    (folder / "r.csv").write_text(HEADING + "".join(lines))
    text = (ROOT / "data/shapes/qwen3-30b-a3b.yaml").read_text()
    text = text.replace("151936", "512").replace("2048", "32").replace("768", "32")
    shape = yaml.safe_load(text.replace(", 128]", ", 32]").replace("4096", "512"))
    shape["integers"] |= {"expert_count": 32, "attention.head_count": 4}
    write_yaml(folder / "s.yaml", shape)
    model = folder / "m.gguf"
    succeed("synth", "--shape", folder / "s.yaml", "--type", "q8_0", "--layers", 24, "-o", model)
    # These experts are 512 times smaller than Granite's, so the bus and the CPU are as much slower.
    speeds = "cpu-read=0.117,cpu-multiply=1.56,gpu-read=500,gpu-multiply=30000,bus=0.049"
    return replay(folder / "r.csv", "-m", model, "--speeds", speeds), chosen.size


@pytest.mark.slow
@pytest.mark.parametrize("share", [12, 25, 50])
def test_the_policy_holds_its_own_on_a_trained_model(share, granite):
    results, choices = granite
    ours, layers, lru, best = (
        results[share, name]["decode"] for name in ("moe-sched", "whole layers", "LRU", "optimum")
    )
    uses = ours["hits"] + ours["misses"]
    assert uses == choices
    assert ours["hits"] >= max(layers["hits"], lru["hits"] - 0.02 * uses)
    assert ours["uploaded_bytes"] <= lru["uploaded_bytes"] / 2
    assert best["hits"] >= lru["hits"]


def test_the_rivals_on_a_cycle_that_is_one_expert_too_long(tmp_path):
    """Two slots, of which one starts with expert 0."""
    lines = [f"decode,{step},0,{step % 3},1\n" for step in range(30)]
    (tmp_path / "r.csv").write_text(HEADING + "".join(lines))
    results = replay(tmp_path / "r.csv", "-m", TINY, "--resident", "0,14,100")
    hits = {key: result["decode"]["hits"] for key, result in results.items()}
    assert results[14, "LRU"]["slots"] == 2
    assert hits[14, "LRU"] <= 1
    assert hits[14, "optimum"] == 19
    assert hits[14, "whole layers"] == 0
    assert {count for (share, _), count in hits.items() if share == 0} == {0}
    assert {count for (share, _), count in hits.items() if share == 100} == {30}


@pytest.mark.slow
def test_a_slow_bus_prefetches_less(routing):
    fast, slow = (replay(routing, "--speeds", f"bus={bus}")[25, "moe-sched"] for bus in (25, 0.001))
    assert slow["decode"]["uploaded_bytes"] < fast["decode"]["uploaded_bytes"]


@pytest.mark.slow
def test_a_file_from_windows_gives_the_same(routing, tmp_path):
    text = "\ufeff" + routing.read_text().replace("\n", "\r\n")
    (tmp_path / "r.csv").write_bytes(text.encode())
    assert replay(tmp_path / "r.csv") == replay(routing)


@pytest.mark.slow
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_file_as_a_spreadsheet_saves_it(routing, separator, quote, tmp_path):
    point = "." if separator == "," and not quote else ","
    lines = [
        separator.join(quote + field.replace(".", point) + quote for field in line.split(","))
        for line in routing.read_text().splitlines()
    ]
    (tmp_path / "r.csv").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert replay(tmp_path / "r.csv") == replay(routing)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "r.csv:1: it holds no routing"),
        ("a,b\n", "r.csv:1: a trace's routing.csv is UTF-8, and begins"),
        (HEADING + "decode,1,0\n", "r.csv:2: expected"),
        (HEADING + "decode,1,0,0,1\ndecode,1,0,9999,1\n", "r.csv:3: the model has no expert 9999"),
        (HEADING + "decode,1,99999999999999999999,0,1\n", "the model has no expert"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    assert message in refuse("replay", tmp_path / "r.csv")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("--resident", "101"), "from 0 to 100%, not 101%"),
        (("--speeds", "bus=0"), "from 1e-6 to 1e9, but --speeds has bus=0"),
        (("--speeds", "bus="), "--speeds takes any of"),
        (("--speeds", "x"), "--speeds takes any of"),
    ],
)
def test_a_bad_option_is_refused(option, message, routing):
    assert message in refuse("replay", routing, *option, status=2)
