# The shapes of gpt-oss-20b, for `moe-sched synth`. qwen1.5-moe-a2.7b.yaml explains the weights.
architecture: gpt-oss
layers: 24
vocabulary: 201088
splitter: gpt-4o

type: mxfp4
mixes:
  mxfp4:
    type: q8_0
    except: {ffn_gate_exps.weight: mxfp4, ffn_up_exps.weight: mxfp4, ffn_down_exps.weight: mxfp4}

integers:
  context_length: 131072
  embedding_length: 2880
  feed_forward_length: 2880
  attention.head_count: 64
  attention.head_count_kv: 8
  attention.key_length: 64
  attention.value_length: 64
  attention.sliding_window: 128
  expert_count: 32
  expert_used_count: 4
  expert_feed_forward_length: 2880
  rope.scaling.original_context_length: 4096

floats:
  rope.freq_base: 150000
  rope.scaling.factor: 32
  attention.layer_norm_rms_epsilon: 1e-5

texts:
  rope.scaling.type: yarn

tensors:
  token_embd.weight:  {shape: [2880, 201088], deviation: 1}
  output_norm.weight: {shape: [2880], type: f32, mean: 1}
  output.weight:      {shape: [2880, 201088]}

layer_tensors:
  attn_norm.weight:           {shape: [2880], type: f32, mean: 1}
  attn_q.weight:              {shape: [2880, 4096]}
  attn_q.bias:                {shape: [4096], type: f32}
  attn_k.weight:              {shape: [2880, 512]}
  attn_k.bias:                {shape: [512], type: f32}
  attn_v.weight:              {shape: [2880, 512]}
  attn_v.bias:                {shape: [512], type: f32}
  attn_output.weight:         {shape: [4096, 2880], deviation: 0.002}
  attn_output.bias:           {shape: [2880], type: f32}
  attn_sinks.weight:          {shape: [64], type: f32, deviation: 1}
  post_attention_norm.weight: {shape: [2880], type: f32, mean: 1}
  ffn_gate_inp.weight:        {shape: [2880, 32], type: f32}
  ffn_gate_inp.bias:          {shape: [32], type: f32}
  ffn_gate_exps.weight:       {shape: [2880, 2880, 32]}
  ffn_gate_exps.bias:         {shape: [2880, 32], type: f32}
  ffn_up_exps.weight:         {shape: [2880, 2880, 32]}
  ffn_up_exps.bias:           {shape: [2880, 32], type: f32}
  ffn_down_exps.weight:       {shape: [2880, 2880, 32], deviation: 0.004}
  ffn_down_exps.bias:         {shape: [2880, 32], type: f32}
