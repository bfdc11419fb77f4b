# The shapes of Qwen1.5-MoE-A2.7B, for `moe-sched synth`.
#
# Weights are drawn around `mean` (default 0) with `deviation` (default 0.02). The embedding is large
# beside what the layers add to it, so routing follows the token and spreads over all the experts.
architecture: qwen2moe
layers: 24
vocabulary: 151936
splitter: qwen2

integers:
  context_length: 32768
  embedding_length: 2048
  feed_forward_length: 5632
  attention.head_count: 16
  attention.head_count_kv: 16
  expert_count: 60
  expert_used_count: 4
  expert_feed_forward_length: 1408
  expert_shared_feed_forward_length: 5632

floats:
  rope.freq_base: 1000000
  attention.layer_norm_rms_epsilon: 1e-6

tensors:
  token_embd.weight:  {shape: [2048, 151936], deviation: 1}
  output_norm.weight: {shape: [2048], type: f32, mean: 1}
  output.weight:      {shape: [2048, 151936]}

layer_tensors:
  attn_norm.weight:          {shape: [2048], type: f32, mean: 1}
  attn_q.weight:             {shape: [2048, 2048]}
  attn_q.bias:               {shape: [2048], type: f32}
  attn_k.weight:             {shape: [2048, 2048]}
  attn_k.bias:               {shape: [2048], type: f32}
  attn_v.weight:             {shape: [2048, 2048]}
  attn_v.bias:               {shape: [2048], type: f32}
  attn_output.weight:        {shape: [2048, 2048], deviation: 0.004}
  ffn_norm.weight:           {shape: [2048], type: f32, mean: 1}
  ffn_gate_inp.weight:       {shape: [2048, 60], type: f32}
  ffn_gate_exps.weight:      {shape: [2048, 1408, 60]}
  ffn_up_exps.weight:        {shape: [2048, 1408, 60]}
  ffn_down_exps.weight:      {shape: [1408, 2048, 60]}
  ffn_gate_inp_shexp.weight: {shape: [2048], type: f32}
  ffn_gate_shexp.weight:     {shape: [2048, 5632]}
  ffn_up_shexp.weight:       {shape: [2048, 5632]}
  ffn_down_shexp.weight:     {shape: [5632, 2048], deviation: 0.01}
