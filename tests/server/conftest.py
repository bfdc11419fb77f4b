"""Small random models behind a server, with a template that has tools and reasoning."""

import pytest
from prompts import AGENT, CALL, CHATML, lengthened, replying, templated
from server import serving

REPLY = ["<think>", "Let me", "Ġsee", "</think>", "One", "Ġmoment", *CALL, *CALL, "<|im_end|>"]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return templated(folder, AGENT, lengthened(CHATML).write(folder / "long.gguf"))


@pytest.fixture(scope="module")
def server(model):
    """A server whose replies are noise."""
    with serving("-m", model, "-n", 24) as running:
        yield running


@pytest.fixture(scope="module")
def caller(model, tmp_path_factory):
    """A server that reasons "Let me see", says "One moment", and asks twice for Rome's weather."""
    words = [word.replace(" ", "Ġ") for word in REPLY]
    scripted = replying(tmp_path_factory.mktemp("caller"), words, base=model)
    with serving("-m", scripted, "--temperature", 0) as running:
        yield running
