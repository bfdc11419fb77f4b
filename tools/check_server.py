"""Checks that a server gives clients who come together the replies that they get alone.

python3 tools/check_server.py build/moe-sched serve -m model.gguf --device cuda
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from compare_servers import complete, random_prompt, serving

PROMPTS, TOKENS = (5, 40, 130, 300, 600, 70), 24


def reply_to(url: str, length: int) -> str:
    prompt = random_prompt(length, seed=length)
    reply = complete(url, prompt=prompt, max_tokens=TOKENS, ignore_eos=True)
    if reply.tokens != TOKENS or not reply.text:
        sys.exit(f"the reply to {length} tokens has {reply.tokens}: {reply.text!r}")
    return reply.text


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with serving(sys.argv[1:], sys.stderr.buffer) as url:
        with ThreadPoolExecutor(len(PROMPTS)) as pool:
            together = list(pool.map(partial(reply_to, url), PROMPTS))
        for length, text in zip(PROMPTS, together, strict=True):
            if (alone := reply_to(url, length)) != text:
                sys.exit(
                    f"the reply to {length} tokens is {alone!r} alone, but {text!r} in company"
                )
    print(f"{len(PROMPTS)} clients at once got the replies that they get alone")


if __name__ == "__main__":
    main()
