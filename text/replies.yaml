# How each family of models writes a reply: where its turn ends, its reasoning, and its tool calls.
#
# In each list of syntaxes, the first serves whose `when` texts are all in the model's chat template.
# A tag that is a control token of the model counts only as that token. Patterns are in PCRE2's
# syntax; a dot matches a newline too.

# Control tokens that end a reply, besides the file's EOS, EOT and EOM, the graph's `text.stop`, and
# the one that the template puts after a past reply.
end_of_turn:
  ["<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>",
   "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]",
   "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>", "<|observation|>", "[e~[",
   "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>"]

# Reasoning opens at the start of a reply, or at the end of its prompt.
reasoning:
  - {when: ["<|channel>thought"], open: "<|channel>thought", close: "<channel|>"}    # Gemma 4
  - {when: ["[THINK]"], open: "[THINK]", close: "[/THINK]"}                          # Mistral
  - {when: ["<seed:think>"], open: "<seed:think>", close: "</seed:think>"}
  - {when: [], open: "<think>", close: "</think>"}

# A reply of several messages, each `open` header `body` text `close`. The first four keys are as in
# a graph's `text.channels`. A header that `call` matches is a tool call's, and a reply that begins
# with `recipient` is already in a header.
channels:
  - when: ["<|channel|>", "<|message|>"]    # gpt-oss
    open: ["<|start|>", "<|channel|>"]
    body: "<|message|>"
    close: "<|end|>"
    answer: final
    recipient: "to="
    call: '.*?to=functions\.(?<name>[^\s<]+).*'

# open      any of these begins a call. With `bare`, it is the call's own first text, and counts only at the start
# close     ends it; otherwise the next call does, or the end of its JSON or of the reply
# ignore    tags around the calls
# pattern   finds `name`, `arguments` and any `id` in what lies between. Without one, that is a JSON
#           object with `name` and `arguments` or `parameters`, or a list of such objects
# argument  finds one `key` and `value`. Without one, the arguments are a JSON object
# quote     is written around strings in place of JSON's quotes and escapes, and keys are bare
calls:
  - when: ["<tool_call>", "<function="]    # Qwen3-Coder, Qwen3.5, Nemotron 3
    open: ["<tool_call>"]
    close: "</tool_call>"
    pattern: '<function=(?<name>[^>]+)>(?<arguments>.*)</function>'
    argument: '<parameter=(?<key>[^>]+)>\n?(?<value>(?:(?!<parameter=).)*?)\n?</parameter>(?=\s*(?:<parameter=|\z))'

  - when: ["<tool_call>", "<arg_key>"]    # GLM
    open: ["<tool_call>"]
    close: "</tool_call>"
    pattern: '(?<name>[^\s<]+)(?<arguments>.*)'
    argument: '<arg_key>(?<key>[^<]*)</arg_key>\s*<arg_value>(?<value>(?:(?!<arg_key>).)*?)</arg_value>(?=\s*(?:<arg_key>|\z))'

  - when: ["<minimax:tool_call>"]
    open: ["<invoke name="]
    close: "</invoke>"
    ignore: ["<minimax:tool_call>", "</minimax:tool_call>"]
    pattern: '"(?<name>[^"]+)">(?<arguments>.*)'
    argument: '<parameter name="(?<key>[^"]+)">(?<value>(?:(?!<parameter name=).)*?)</parameter>(?=\s*(?:<parameter |\z))'

  - when: ["<|tool_call>"]    # Gemma 4
    open: ["<|tool_call>"]
    close: "<tool_call|>"
    pattern: 'call:(?<name>[^{]+)(?<arguments>\{.*)'
    quote: '<|"|>'

  - when: ["<|tool_call_argument_begin|>"]    # Kimi K2
    open: ["<|tool_call_begin|>"]
    close: "<|tool_call_end|>"
    ignore: ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"]
    pattern: '(?<id>(?:functions\.)?(?<name>[^\s<]+):\d+)\s*<\|tool_call_argument_begin\|>(?<arguments>.*)'

  - when: ["<｜tool▁sep｜>", "```json"]    # DeepSeek V3 and R1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: &deepseek ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"]
    pattern: 'function<｜tool▁sep｜>(?<name>\S+)\s*```json(?<arguments>.*)```'

  - when: ["<｜tool▁sep｜>"]    # DeepSeek V3.1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: *deepseek
    pattern: '(?<name>[^\s<]+)<｜tool▁sep｜>(?<arguments>.*)'

  - when: ["<|tool_call|>"]    # Granite 3, which writes either tag
    open: ["<|tool_call|>", "<tool_call>"]
    ignore: ["</tool_call>"]

  - when: ["[TOOL_CALLS]", "[ARGS]"]    # Ministral 3, Mistral Small
    open: ["[TOOL_CALLS]"]
    pattern: '(?<name>[^\s\[]+)(?:\[CALL_ID\](?<id>\w+))?\[ARGS\](?<arguments>.*)'

  - {when: ["[TOOL_CALLS]"], open: ["[TOOL_CALLS]"]}                         # Mistral Nemo
  - {when: ["<TOOLCALL>"], open: ["<TOOLCALL>"], close: "</TOOLCALL>"}       # Nemotron Nano 2
  - {when: ["<tool_call>"], open: ["<tool_call>"], close: "</tool_call>"}    # Qwen2.5, Qwen3, Granite 4

  - when: ["<|start_header_id|>", '"parameters": ']    # Llama 3.1 to 3.3
    open: ["{"]
    bare: true
    ignore: ["<|python_tag|>"]
