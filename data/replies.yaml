# How each family of models writes a reply: where its turn ends, its reasoning, and its tool calls.
#
# In each list of syntaxes, the first serves whose `when` texts are all in the model's chat template.
# A tag means the same whatever type the model's file gives its token. But one that is a control token
# counts only as that token, since text can spell it too. Patterns are in PCRE2's syntax; a dot
# matches a newline too.

# Tokens that end a reply, besides the file's EOS, EOT and EOM, the graph's `text.stop`, and the one
# that the template puts after a past reply. One that is no control token counts if the template has it.
end_of_turn:
  ["<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>",
   "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]",
   "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>", "<|observation|>", "[e~[",
   "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>"]

# Reasoning opens at the start of a reply, or at the end of its prompt. With `repeats`, its tags are
# never text: it may open again in the answer, and a tag that is out of place is dropped, as `stray` ones are.
# With `closes_again`, a `close` in the answer is dropped if it closes nothing and follows a line or a sentence.
reasoning:
  - when: ["<|channel>thought"]    # Gemma 4
    open: "<|channel>thought"
    close: "<channel|>"
    repeats: true
    stray: ["<|channel>", "<tool_call|>", "<tool_response|>"]
  - {when: ["[THINK]"], open: "[THINK]", close: "[/THINK]", repeats: true}    # Mistral
  - {when: ["<seed:think>"], open: "<seed:think>", close: "</seed:think>", repeats: true}
  - {when: ["</think>"], open: "<think>", close: "</think>", closes_again: true}
  - {when: [], open: "<think>", close: "</think>"}

# A reply of several messages, each `open` header `body` text `close`. The first four keys are as in
# a graph's `text.channels`. A message of the `preamble` channel with no `recipient` is part of the
# answer, and a reply that begins with `recipient` is already in a header. A header that `call` matches
# is a tool call's; a `reserved` name counts only if a tool has it. The last four keys are for grammars:
# what is written around reasoning, before an answer, and as a call.
channels:
  - when: ["<|channel|>", "<|message|>"]    # gpt-oss
    open: ["<|start|>", "<|channel|>"]
    body: "<|message|>"
    close: "<|end|>"
    answer: final
    preamble: commentary
    recipient: "to="
    call: '.*to=(?:functions\.|(?<reserved>(?=(?:assistant|python|browser|container)\b)))?(?<name>[^\s<]+)'
    thought: ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"]
    answer_header: "<|channel|>final<|message|>"
    form: "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$arguments"
    other_form: " to=functions.$name<|channel|>commentary json<|message|>$arguments"

# How calls are read. An entry with no `open` is a syntax that is not known, so tools are refused.
#
# open        any of these begins a call. With `bare`, it is the call's own first text, and counts only at the start
# ignore      tags around the calls
# head        a pattern from `open` up to the arguments, with the groups `name` and perhaps `id`. Where there is
#             none, or it does not match, a JSON object with `name` and `arguments` or `parameters` follows, or a list of them
# tail        a pattern that must follow the arguments, unless the reply ends there
# value_open  shows that an `open` with no head was a broken call, if it comes before `close`
# quote       is written around strings in place of JSON's quotes and escapes, and keys are bare
# python      calls are written as in Python
#
# Arguments are one object, unless their values are bare text between tags. Each tag then begins with "<".
#
# argument_open   a pattern with the group `key`. A group `string` or `literal` takes part if the model says which the value is
# argument_close  a pattern
# padded          a newline at either end is not part of the value
# loose_tail      a pattern for a tail that also ends a value. With it, `argument_close` may be missing
#
# How they are written, by a grammar and for a template that leaves out past calls:
#
# form           with the tool's `$name`, its `$arguments` and any `$number`
# other_form     another that a grammar allows. `$id` is nine letters and digits
# argument_form  one argument, with `$key` and `$value`, if they are not one object. `separator` goes between two
# string_form    the same for a string, which is then bare text
# before, between, after
#                are written around the calls. A model may begin with any of `before`. Without `between` there is only one
calls:
  - when: ["<tool_call>", "<function="]    # Qwen3-Coder, Qwen3.5, Nemotron 3
    open: ["<tool_call>", "<function="]
    close: "</tool_call>"
    head: '(?:<tool_call>\s*+)?<function=(?<name>[^<>\s]++)>'
    tail: '</function>(?:\s*+</tool_call>)?|</tool_call>'
    loose_tail: '</function>\s*+(?:</tool_call>|(?=<tool_call>|<function=))|</(?:function|tool_call)>\s*+$'
    value_open: "<parameter="
    argument_open: &qwen_open '< *+parameter *+=(?<key>[^<>\n]++)>'
    argument_close: &parameter_close '< *+/ *+parameter *+>'
    padded: true
    form: "<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>"
    argument_form: &qwen_form "<parameter=$key>\n$value\n</parameter>\n"
    string_form: *qwen_form
    between: "\n"

  - when: ["<seed:tool_call>", "<function="]    # Seed-OSS
    open: ["<seed:tool_call>", "<function="]
    close: "</seed:tool_call>"
    head: '(?:<seed:tool_call>\s*+)?<function=(?<name>[^<>\s]++)>'
    tail: '</function>(?:\s*+</seed:tool_call>)?|</seed:tool_call>'
    loose_tail: '</function>\s*+(?:</seed:tool_call>|(?=<seed:tool_call>|<function=))|</(?:function|seed:tool_call)>\s*+$'
    value_open: "<parameter="
    argument_open: *qwen_open
    argument_close: *parameter_close
    form: "<seed:tool_call>\n<function=$name>\n$arguments</function>\n</seed:tool_call>"
    argument_form: &seed_form "<parameter=$key>$value</parameter>\n"
    string_form: *seed_form
    between: "\n"

  - when: ["<tool_call>", "</arg_key>\n<arg_value>"]    # GLM 4.5 and 4.6
    open: ["<tool_call>"]
    close: "</tool_call>"
    head: &glm_head '<tool_call>\s*+(?<name>[^\s<]++)'
    tail: '</tool_call>'
    value_open: "<arg_value>"
    argument_open: &glm_open '<arg_key>(?<key>[^<]*+)</arg_key>(?:\s|\\n)*+<arg_value>'
    argument_close: '</arg_value>'
    form: "<tool_call>$name\n$arguments</tool_call>"
    argument_form: &glm_lines "<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n"
    string_form: *glm_lines
    between: "\n"

  - when: ["<tool_call>", "<arg_key>"]    # GLM 4.7
    open: ["<tool_call>"]
    close: "</tool_call>"
    head: *glm_head
    tail: '</tool_call>'
    value_open: "<arg_value>"
    argument_open: *glm_open
    argument_close: '</arg_value>'
    form: "<tool_call>$name$arguments</tool_call>"
    argument_form: &glm_form "<arg_key>$key</arg_key><arg_value>$value</arg_value>"
    string_form: *glm_form
    between: ""

  - when: ["<minimax:tool_call>"]    # MiniMax M2
    open: ["<invoke name="]
    close: "</invoke>"
    ignore: ["<minimax:tool_call>", "</minimax:tool_call>"]
    head: '(?:<minimax:tool_call>\s*+)?<invoke name=["'']?(?<name>[^"''<>\s]++)["'']?\s*+>'
    tail: '</invoke>(?:\s*+</minimax:tool_call>)?|</minimax:tool_call>'
    value_open: "<parameter name="
    argument_open: '< *+parameter ++name *+= *+(?|"(?<key>[^"<\n]++)"|''(?<key>[^''<\n]++)''|(?<key>[^<>\s]++)) *+>'
    argument_close: *parameter_close
    form: "<invoke name=\"$name\">\n$arguments</invoke>\n"
    argument_form: &minimax_form "<parameter name=\"$key\">$value</parameter>\n"
    string_form: *minimax_form
    before: ["<minimax:tool_call>\n"]
    between: ""
    after: "</minimax:tool_call>"

  - when: ["<tool_call>", "<invoke name="]    # MiniMax M3
  - when: ["<tool_call>", "<tool_calls>["]    # Apriel

  - when: ["｜DSML｜ calls>"]    # DeepSeek V4.1
    open: ["<｜DSML｜ invoke"]
    close: "</｜DSML｜ invoke>"
    ignore: ["<｜DSML｜ calls>", "</｜DSML｜ calls>"]
    head: &dsml_head '(?:<｜DSML｜ ?\w*calls>\s*+)?<｜DSML｜ ?invoke ++name="(?<name>[^"<\n]++)" *+>'
    tail: &dsml_tail '</｜DSML｜ ?invoke>(?:\s*+</｜DSML｜ ?\w*calls>)?|</｜DSML｜ ?\w*calls>'
    value_open: "<｜DSML｜ parameter"
    argument_open: &dsml_open '<｜DSML｜ ?parameter ++name="(?<key>[^"<\n]++)"(?: ++string="(?:(?<string>true)|(?<literal>false))")? *+>'
    argument_close: &dsml_close '</｜DSML｜ ?parameter>'
    form: "<｜DSML｜ invoke name=\"$name\">\n$arguments</｜DSML｜ invoke>\n"
    argument_form: "<｜DSML｜ parameter name=\"$key\" string=\"false\">$value</｜DSML｜ parameter>\n"
    string_form: "<｜DSML｜ parameter name=\"$key\" string=\"true\">$value</｜DSML｜ parameter>\n"
    before: ["<｜DSML｜ calls>\n"]
    between: ""
    after: "</｜DSML｜ calls>"

  - when: ["｜DSML｜", "function_calls>"]    # DeepSeek V3.2
    open: ["<｜DSML｜invoke"]
    close: "</｜DSML｜invoke>"
    ignore: ["<｜DSML｜function_calls>", "</｜DSML｜function_calls>"]
    head: *dsml_head
    tail: *dsml_tail
    value_open: "<｜DSML｜parameter"
    argument_open: *dsml_open
    argument_close: *dsml_close
    form: &dsml_form "<｜DSML｜invoke name=\"$name\">\n$arguments</｜DSML｜invoke>\n"
    argument_form: &dsml_argument "<｜DSML｜parameter name=\"$key\" string=\"false\">$value</｜DSML｜parameter>\n"
    string_form: &dsml_string "<｜DSML｜parameter name=\"$key\" string=\"true\">$value</｜DSML｜parameter>\n"
    before: ["<｜DSML｜function_calls>\n"]
    between: ""
    after: "</｜DSML｜function_calls>"

  - when: ["｜DSML｜"]    # DeepSeek V4
    open: ["<｜DSML｜invoke"]
    close: "</｜DSML｜invoke>"
    ignore: ["<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>", "<｜DSML｜toolcalls>", "<｜DSML｜tool>"]
    head: *dsml_head
    tail: *dsml_tail
    value_open: "<｜DSML｜parameter"
    argument_open: *dsml_open
    argument_close: *dsml_close
    form: *dsml_form
    argument_form: *dsml_argument
    string_form: *dsml_string
    before: ["<｜DSML｜tool_calls>\n"]
    between: ""
    after: "</｜DSML｜tool_calls>"

  - when: ["<|tool_call>"]    # Gemma 4
    open: ["<|tool_call>"]
    close: "<tool_call|>"
    head: '<\|tool_call>\s*+(?:call)?:(?<name>[^{(<\s]++)'
    tail: '<tool_call\|>|(?=<\|tool_call>)'
    value_open: "{"
    quote: '<|"|>'
    form: "<|tool_call>call:$name$arguments<tool_call|>"
    between: ""

  - when: ["List of tools: "]    # LFM2
    open: ["<|tool_call_start|>"]
    close: "<|tool_call_end|>"
    tail: '<\|tool_call_end\|>'
    value_open: "("
    python: true
    form: "$name($arguments)"
    argument_form: "$key=$value"
    separator: ", "
    before: ["<|tool_call_start|>["]
    between: ", "
    after: "]<|tool_call_end|>"

  - when: ["<|tool_call_argument_begin|>"]    # Kimi K2
    open: ["<|tool_call_begin|>"]
    close: "<|tool_call_end|>"
    ignore: ["<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"]
    head: '<\|tool_call_begin\|>\s*+(?<id>(?:functions\.)?(?<name>[^\s<]+):\d++)\s*+<\|tool_call_argument_begin\|>'
    tail: '<\|tool_call_end\|>|(?=<\|tool_call_begin\|>|<\|tool_calls_section_end\|>)'
    value_open: "{"
    form: "<|tool_call_begin|>functions.$name:$number<|tool_call_argument_begin|>$arguments<|tool_call_end|>"
    before: ["<|tool_calls_section_begin|>"]
    between: ""
    after: "<|tool_calls_section_end|>"

  - when: ["<｜tool▁sep｜>", "```json"]    # DeepSeek V3 and R1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: &deepseek ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"]
    head: '<｜tool▁call▁begin｜>\s*+\w*+<｜tool▁sep｜>(?<name>[^\s`<]++)\s*+```(?:json)?'
    tail: '```\s*+(?:<｜tool▁call▁end｜>|(?=<｜tool▁call)|$)'
    value_open: "{"
    form: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>"
    before: ["<｜tool▁calls▁begin｜>"]
    between: "\n"
    after: "<｜tool▁calls▁end｜>"

  - when: ["<｜tool▁sep｜>"]    # DeepSeek V3.1
    open: ["<｜tool▁call▁begin｜>"]
    close: "<｜tool▁call▁end｜>"
    ignore: *deepseek
    head: '<｜tool▁call▁begin｜>\s*+(?<name>[^\s<]++)\s*+<｜tool▁sep｜>'
    tail: '<｜tool▁call▁end｜>|(?=<｜tool▁call)'
    value_open: "{"
    form: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>"
    before: ["<｜tool▁calls▁begin｜>"]
    between: ""
    after: "<｜tool▁calls▁end｜>"

  - when: ["<|tool_call|>"]    # Granite 3, which writes either tag
    open: ["<|tool_call|>", "<tool_call>"]
    ignore: ["</tool_call>"]
    value_open: "{"
    form: &json '{"name": "$name", "arguments": $arguments}'
    before: ["<|tool_call|>[", "<tool_call>["]
    between: ", "
    after: "]"

  - when: ["[TOOL_CALLS]", "[ARGS]"]    # Ministral 3, Mistral Small
    open: ["[TOOL_CALLS]"]
    head: '\[TOOL_CALLS\]\s*+(?<name>[^\s\[{]++)\s*+(?:\[CALL_ID\](?<id>\w++))?(?:\[ARGS\]|(?=\{))'
    value_open: "{"
    form: "[TOOL_CALLS]$name[ARGS]$arguments"
    between: ""

  - when: ["[TOOL_CALLS]"]    # Mistral Nemo
    open: ["[TOOL_CALLS]"]
    value_open: "{"
    form: *json
    other_form: '{"name": "$name", "arguments": $arguments, "id": "$id"}'
    before: ["[TOOL_CALLS]["]
    between: ", "
    after: "]"

  - when: ["<TOOLCALL>"]    # Nemotron Nano 2
    open: ["<TOOLCALL>"]
    close: "</TOOLCALL>"
    tail: '</TOOLCALL>|(?=<TOOLCALL>)'
    value_open: "{"
    form: *json
    before: ["<TOOLCALL>["]
    between: ", "
    after: "]</TOOLCALL>"

  - when: ["<tool_call>"]    # Qwen2.5, Qwen3, Granite 4
    open: ["<tool_call>"]
    close: "</tool_call>"
    tail: '</tool_call>|(?=<tool_call>)'
    value_open: "{"
    form: "<tool_call>\n{\"name\": \"$name\", \"arguments\": $arguments}\n</tool_call>"
    between: "\n"

  - when: ["<|start_header_id|>", '"parameters": ']    # Llama 3.1 to 3.3
    open: ["{"]
    bare: true
    ignore: ["<|python_tag|>"]
    tail: ';?'
    form: '{"name": "$name", "parameters": $arguments}'
    before: ["", "<|python_tag|>"]
