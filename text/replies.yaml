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
# with `recipient` is already in a header. The last three keys are for grammars: what is written
# around reasoning, before an answer, and as a call.
channels:
  - when: ["<|channel|>", "<|message|>"]    # gpt-oss
    open: ["<|start|>", "<|channel|>"]
    body: "<|message|>"
    close: "<|end|>"
    answer: final
    recipient: "to="
    call: '.*?to=functions\.(?<name>[^\s<]+).*'
    thought: ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"]
    answer_header: "<|channel|>final<|message|>"
    form: "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$arguments"

# open      any of these begins a call. With `bare`, it is the call's own first text, and counts only at the start
# close     ends it; otherwise the next call does, or the end of its JSON or of the reply
# ignore    tags around the calls
# pattern   finds `name`, `arguments` and any `id` in what lies between. Without one, that is a JSON
#           object with `name` and `arguments` or `parameters`, or a list of such objects
# argument  finds one `key` and `value`. Without one, the arguments are a JSON object
# quote     is written around strings in place of JSON's quotes and escapes, and keys are bare
#
# A grammar holds a call to one way of writing it:
#
# form      with the tool's `$name`, its `$arguments` and any `$number`
# style     XGrammar's name for the syntax of the arguments, if that is not JSON
# before, between, after
#           are written around the calls. A model may begin with any of `before`. Without `between` there is only one
calls:
  - when: ["<tool_call>", "<function="]    # Qwen3-Coder, Qwen3.5, Nemotron 3
    open: ["<tool_call>"]
    close: "</tool_call>"
    pattern: '<function=(?<name>[^>]+)>(?<arguments>.*)</function>'
    argument: '<parameter=(?<key>[^>]+)>\n?(?<value>(?:(?!<parameter=).)*?)\n?</parameter>(?=\s*(?:<parameter=|\z))'
    form: "<tool_call>\n<function=$name>\n$arguments\n</function>\n</tool_call>"
    style: qwen_xml
    between: "\n"

  - when: ["<tool_call>", "<arg_key>"]    # GLM
    open: ["<tool_call>"]
    close: "</tool_call>"
    pattern: '(?<name>[^\s<]+)(?<arguments>.*)'
    argument: '<arg_key>(?<key>[^<]*)</arg_key>\s*<arg_value>(?<value>(?:(?!<arg_key>).)*?)</arg_value>(?=\s*(?:<arg_key>|\z))'
    form: "<tool_call>$name$arguments</tool_call>"
    style: glm_xml
    between: ""

  - when: ["<minimax:tool_call>"]
    open: ["<invoke name="]
    close: "</invoke>"
    ignore: ["<minimax:tool_call>", "</minimax:tool_call>"]
    pattern: '"(?<name>[^"]+)">(?<arguments>.*)'
    argument: '<parameter name="(?<key>[^"]+)">(?<value>(?:(?!<parameter name=).)*?)</parameter>(?=\s*(?:<parameter |\z))'
    form: "<invoke name=\"$name\">\n$arguments</invoke>\n"
    style: minimax_xml
    before: ["<minimax:tool_call>\n"]
    between: ""
    after: "</minimax:tool_call>"

  - when: ["<|tool_call>"]    # Gemma 4
    open: ["<|tool_call>"]
    close: "<tool_call|>"
    pattern: 'call:(?<name>[^{]+)(?<arguments>\{.*)'
    quote: '<|"|>'
    form: "<|tool_call>call:$name$arguments<tool_call|>"
    style: gemma
    between: ""

  - when: ["<|tool_call_argument_begin|>"]    # Kimi K2
    open: ["<|tool_call_begin|>"]
    close: "<|tool_call_end|>"
    ignore: ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"]
    pattern: '(?<id>(?:functions\.)?(?<name>[^\s<]+):\d+)\s*<\|tool_call_argument_begin\|>(?<arguments>.*)'
    form: "<|tool_call_begin|>functions.$name:$number<|tool_call_argument_begin|>$arguments<|tool_call_end|>"
    before: ["<|tool_calls_section_begin|>"]
    between: ""
    after: "<|tool_calls_section_end|>"

  - when: ["<｜tool▁sep｜>", "```json"]    # DeepSeek V3 and R1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: &deepseek ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"]
    pattern: 'function<｜tool▁sep｜>(?<name>\S+)\s*```json(?<arguments>.*)```'
    form: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>"
    before: ["<｜tool▁calls▁begin｜>"]
    between: "\n"
    after: "<｜tool▁calls▁end｜>"

  - when: ["<｜tool▁sep｜>"]    # DeepSeek V3.1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: *deepseek
    pattern: '(?<name>[^\s<]+)<｜tool▁sep｜>(?<arguments>.*)'
    form: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>"
    before: ["<｜tool▁calls▁begin｜>"]
    between: ""
    after: "<｜tool▁calls▁end｜>"

  - when: ["<|tool_call|>"]    # Granite 3, which writes either tag
    open: ["<|tool_call|>", "<tool_call>"]
    ignore: ["</tool_call>"]
    form: &json '{"name": "$name", "arguments": $arguments}'
    before: ["<|tool_call|>[", "<tool_call>["]
    between: ", "
    after: "]"

  - when: ["[TOOL_CALLS]", "[ARGS]"]    # Ministral 3, Mistral Small
    open: ["[TOOL_CALLS]"]
    pattern: '(?<name>[^\s\[]+)(?:\[CALL_ID\](?<id>\w+))?\[ARGS\](?<arguments>.*)'
    form: "[TOOL_CALLS]$name[ARGS]$arguments"
    between: ""

  - when: ["[TOOL_CALLS]"]    # Mistral Nemo
    open: ["[TOOL_CALLS]"]
    form: *json
    before: ["[TOOL_CALLS]["]
    between: ", "
    after: "]"

  - when: ["<TOOLCALL>"]    # Nemotron Nano 2
    open: ["<TOOLCALL>"]
    close: "</TOOLCALL>"
    form: *json
    before: ["<TOOLCALL>["]
    between: ", "
    after: "]</TOOLCALL>"

  - when: ["<tool_call>"]    # Qwen2.5, Qwen3, Granite 4
    open: ["<tool_call>"]
    close: "</tool_call>"
    form: "<tool_call>\n{\"name\": \"$name\", \"arguments\": $arguments}\n</tool_call>"
    between: "\n"

  - when: ["<|start_header_id|>", '"parameters": ']    # Llama 3.1 to 3.3
    open: ["{"]
    bare: true
    ignore: ["<|python_tag|>"]
    form: '{"name": "$name", "parameters": $arguments}'
    before: ["", "<|python_tag|>"]
