"""Each architecture's chat format and stop tokens, and replies that come in channels."""

import gguf_file as gguf
import pytest
from gguf_file import Gguf
from program import architecture, run_json, succeed, tokenize
from prompts import replying

GPT_OSS = architecture("gpt-oss")

PROMPTS = {
    "gpt-oss": "<|start|>system<|message|>S<|end|><|start|>user<|message|>U<|end|>"
    "<|start|>assistant",
    "qwen3moe": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n"
    "<|im_start|>assistant\n",
    "mixtral": "<s>[INST] S\n\nU [/INST]",
    "llama": "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "olmoe": "<|endoftext|><|system|>\nS\n<|user|>\nU\n<|assistant|>\n",
    "granitemoe": "<|start_of_role|>system<|end_of_role|>S<|end_of_text|>\n"
    "<|start_of_role|>user<|end_of_role|>U<|end_of_text|>\n"
    "<|start_of_role|>assistant<|end_of_role|>",
}


@pytest.mark.parametrize("name", PROMPTS)
def test_the_chat_format(name):
    run = ("run", "-m", architecture(name), "--system", "S", "-p", "U", "-n", 0)
    assert "warning" not in succeed(*run).stderr
    assert run_json(*run[1:])["prompt_tokens"] == tokenize(architecture(name), PROMPTS[name])


def test_a_message_cannot_spell_the_formats_own_words():
    ids = run_json("-m", architecture("olmoe"), "-p", "$bos$eos$text", "-n", 0)["prompt_tokens"]
    expected = "<|endoftext|><|user|>\n$bos$eos$text\n<|assistant|>\n"
    assert ids == tokenize(architecture("olmoe"), expected)


def gpt_oss_saying(tmp_path, words):
    """The arguments of a run. The file marks <|end|> as the end of a turn."""
    path = replying(tmp_path, words, GPT_OSS)
    model = Gguf.read(path)
    if "<|end|>" in words:
        alias = len(model.spellings) - len(words) + words.index("<|end|>")
        model.metadata["tokenizer.ggml.eot_token_id"] = gguf.U32, alias
    return "-m", model.write(path), "-p", "U", "--temperature", 0


THINKING = ["<|channel|>", "analysis", "<|message|>", "hm", "<|end|>", "<|start|>", "assistant"]


@pytest.mark.parametrize("stop", ["<|return|>", "<|call|>", "<|endoftext|>"])
def test_only_the_final_channel_is_the_answer(stop, tmp_path):
    run = gpt_oss_saying(
        tmp_path, [*THINKING, "<|channel|>", "fin", "al", "<|message|>", "yes", stop]
    )
    result = run_json(*run)
    assert (result["text"], result["reasoning"], result["finish_reason"]) == ("yes", "hm", "stop")
    shown = succeed("run", *run)
    assert (shown.stdout, shown.stderr[:3]) == ("yes\n", "hm\n")
    assert run_json(*run, "--raw")["text"] == "analysishmassistantfinalyes"


def test_a_reply_with_no_channel_is_the_answer(tmp_path):
    assert run_json(*gpt_oss_saying(tmp_path, ["yes", "<|return|>"]))["text"] == "yes"
