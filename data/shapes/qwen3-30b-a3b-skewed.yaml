# Qwen3-30B-A3B's shapes again, with weights for measuring an expert cache and comparing logits.
#
# The embedding's mean is common to all tokens, so each router favours some experts. At 0.38, `replay`
# hits about 50% with a quarter of the experts resident and 76% with half, as it does for Granite.
#
# The router is sharp and the experts' output small. Otherwise each near tie that rounding turns would
# turn more in later layers, and two correct devices would differ by a tenth in every row.
architecture: qwen3moe
layers: 48
vocabulary: 151936
splitter: qwen2

type: q4_k_m
mixes:
  q4_k_m:
    type: q4_k
    except: {output.weight: q6_k}
    in_sensitive_layers: {attn_v.weight: q6_k, ffn_down_exps.weight: q6_k}

integers:
  context_length: 40960
  embedding_length: 2048
  feed_forward_length: 6144
  attention.head_count: 32
  attention.head_count_kv: 4
  attention.key_length: 128
  attention.value_length: 128
  expert_count: 128
  expert_used_count: 8
  expert_feed_forward_length: 768

floats:
  rope.freq_base: 1000000
  attention.layer_norm_rms_epsilon: 1e-6

tensors:
  token_embd.weight:  {shape: [2048, 151936], deviation: 1, mean: 0.38}
  output_norm.weight: {shape: [2048], type: f32, mean: 1}
  output.weight:      {shape: [2048, 151936]}

layer_tensors:
  attn_norm.weight:     {shape: [2048], type: f32, mean: 1}
  attn_q.weight:        {shape: [2048, 4096]}
  attn_q_norm.weight:   {shape: [128], type: f32, mean: 1}
  attn_k.weight:        {shape: [2048, 512]}
  attn_k_norm.weight:   {shape: [128], type: f32, mean: 1}
  attn_v.weight:        {shape: [2048, 512]}
  attn_output.weight:   {shape: [4096, 2048], deviation: 0.002}
  ffn_norm.weight:      {shape: [2048], type: f32, mean: 1}
  ffn_gate_inp.weight:  {shape: [2048, 128], type: f32, deviation: 0.06}
  ffn_gate_exps.weight: {shape: [2048, 768, 128]}
  ffn_up_exps.weight:   {shape: [2048, 768, 128]}
  ffn_down_exps.weight: {shape: [768, 2048, 128], deviation: 0.005}
