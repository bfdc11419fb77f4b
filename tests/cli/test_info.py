"""info --json says what `run` and `serve` will take."""

import json
import re

from program import DEMO, FIXTURES, emulated, json_of, run_json, succeed
from server import serving

MODEL = ("-m", DEMO)


def info(*arguments, **options):
    return json_of("info", "--json", *arguments, **options)


def test_it_describes_the_run_with_the_same_options():
    options = (*MODEL, "-c", 256, "-t", 1, "--kv-type", "q8_0", "--fuse", "off")
    described = info(*options)
    assert described["command"] == "run"
    assert described["setup"] == run_json(*options, "-p", "It", "-n", 1)["setup"]
    assert described["why_off"]["chains"] == "by an option"
    assert described["refusal"] is None


def test_it_describes_the_server_with_the_same_options(tmp_path):
    options = (*MODEL, "--parallel", 3, "--queue", 4, "--trace", tmp_path)
    described = info(*options)
    with serving(*options) as server:
        server.complete("It", max_tokens=1)
    page = (tmp_path / "report.html").read_text()
    report = json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])
    assert described["command"] == "serve"
    assert described["setup"] == report["run"]["setup"]
    assert described["setup"]["options"]["context"] == 3 * described["longest_sequence"]


def test_any_option_of_a_server_brings_its_defaults():
    described = info(*MODEL, "--port", 8000)
    assert described["setup"]["options"]["parallel"] == 16
    assert described["setup"]["features"]["prefix_cache"]
    assert described["memory"]["kv_cache_bytes"] == 16 * info(*MODEL)["memory"]["kv_cache_bytes"]
    assert "sequences        16, each of up to 2048" in succeed("info", "--port", 8000).stdout


def test_the_memory_counts_an_mtp_head():
    model = ("-m", FIXTURES / "heads/glm4moe.gguf")
    drafting, plain = info(*model), info(*model, "--speculate", "off")
    assert drafting["setup"]["features"]["mtp_drafts"]
    for figure in ("host_weight_bytes", "kv_cache_bytes"):
        assert drafting["memory"][figure] > plain["memory"][figure]


def test_a_run_that_would_not_fit_has_its_refusal():
    assert "--host-memory" in info(*MODEL, "--host-memory", "1M")["refusal"]


def test_a_gpu_has_its_figures():
    (gpu,) = info("--gpu-memory", "3M", "-c", 512, **emulated())["gpus"]
    parts = ("weight_bytes", "kv_cache_bytes", "buffer_bytes", "expert_cache_bytes")
    assert 0 < sum(gpu[part] for part in parts) <= gpu["budget_bytes"] == 3 << 20
    assert 0 < gpu["slots"] < gpu["cached_experts"]


def test_a_profile_says_what_it_has_turned_off():
    result = succeed("run", *MODEL, "-p", "It", "-n", 2, "-t", 2, "--profile", "--json")
    assert json.loads(result.stdout)["setup"]["off_for_profile"] == ["parking", "ngram_drafts"]
    assert "measured without parking, ngram_drafts" in result.stderr
