"""Prints what transformers makes of conversations. Run it with MOE_TEST_PYTHON.

Standard input is a list of objects with `messages`, `tools`, and a `folder` or a `template`. The
result for each is token ids for a folder, text for a template, or null if it is refused.
"""

import functools
import json
import sys

from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast


@functools.cache
def tokenizer_of(folder):
    if folder:
        return AutoTokenizer.from_pretrained(folder)
    empty = Tokenizer(models.BPE())
    return PreTrainedTokenizerFast(tokenizer_object=empty, **json.loads(sys.argv[1]))


def apply(case):
    try:
        return tokenizer_of(case.get("folder")).apply_chat_template(
            case["messages"],
            tools=case["tools"],
            chat_template=case.get("template"),
            add_generation_prompt=True,
            tokenize="folder" in case,
            return_dict=False,
        )
    except Exception as failure:
        print(failure, file=sys.stderr)
        return None


json.dump([apply(case) for case in json.load(sys.stdin)], sys.stdout)
