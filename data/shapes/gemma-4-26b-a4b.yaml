# The shapes of Gemma 4 26B-A4B, for `moe-sched synth`. qwen1.5-moe-a2.7b.yaml explains the weights.
architecture: gemma4
layers: 30
cycle: [window, window, window, window, window, full]
vocabulary: 262144
splitter: gpt-2

# The rows of the down projections are not whole blocks of 256.
type: q4_k_m
mixes:
  q4_k_m:
    type: q4_k
    except: {token_embd.weight: q6_k, ffn_down.weight: q5_0, ffn_down_exps.weight: q5_0}
    in_sensitive_layers: {attn_v.weight: q6_k, ffn_down.weight: q8_0, ffn_down_exps.weight: q8_0}

integers:
  context_length: 262144
  embedding_length: 2816
  embedding_length_per_layer_input: 0
  feed_forward_length: 2112
  attention.head_count: 16
  attention.key_length: 512
  attention.value_length: 512
  attention.key_length_swa: 256
  attention.value_length_swa: 256
  attention.sliding_window: 1024
  attention.shared_kv_layers: 0
  rope.dimension_count: 512
  rope.dimension_count_swa: 256
  expert_count: 128
  expert_used_count: 8
  expert_feed_forward_length: 704

floats:
  rope.freq_base: 1000000
  rope.freq_base_swa: 10000
  attention.layer_norm_rms_epsilon: 1e-6
  final_logit_softcapping: 30

tensors:
  token_embd.weight:  {shape: [2816, 262144]}
  output_norm.weight: {shape: [2816], type: f32, mean: 1}
  rope_freqs.weight:  {shape: [256], type: f32, mean: 1}

layer_tensors:
  attn_norm.weight:           {shape: [2816], type: f32, mean: 1}
  post_attention_norm.weight: {shape: [2816], type: f32, mean: 0.1}
  ffn_norm.weight:            {shape: [2816], type: f32, mean: 1}
  ffn_gate.weight:            {shape: [2816, 2112]}
  ffn_up.weight:              {shape: [2816, 2112]}
  ffn_down.weight:            {shape: [2112, 2816], deviation: 0.01}
  post_ffw_norm_1.weight:     {shape: [2816], type: f32, mean: 1}
  ffn_gate_inp.scale:         {shape: [2816], type: f32, mean: 50}
  ffn_gate_inp.weight:        {shape: [2816, 128], type: f32}
  pre_ffw_norm_2.weight:      {shape: [2816], type: f32, mean: 1}
  ffn_gate_up_exps.weight:    {shape: [2816, 1408, 128]}
  ffn_down_exps.weight:       {shape: [704, 2816, 128]}
  ffn_down_exps.scale:        {shape: [128], type: f32, mean: 1}
  post_ffw_norm_2.weight:     {shape: [2816], type: f32, mean: 1}
  post_ffw_norm.weight:       {shape: [2816], type: f32, mean: 0.1}
  layer_output_scale.weight:  {shape: [1], type: f32, mean: 1}

kinds:
  window:
    integers: {attention.head_count_kv: 8}
    booleans: {attention.sliding_window_pattern: 1}
    tensors:
      attn_q.weight:      {shape: [2816, 4096]}
      attn_q_norm.weight: {shape: [256], type: f32, mean: 0.1}
      attn_k.weight:      {shape: [2816, 2048]}
      attn_k_norm.weight: {shape: [256], type: f32, mean: 1}
      attn_v.weight:      {shape: [2816, 2048]}
      attn_output.weight: {shape: [4096, 2816]}
  full:
    integers: {attention.head_count_kv: 2}
    booleans: {attention.sliding_window_pattern: 0}
    tensors:
      attn_q.weight:      {shape: [2816, 8192]}
      attn_q_norm.weight: {shape: [512], type: f32, mean: 0.1}
      attn_k.weight:      {shape: [2816, 1024]}
      attn_k_norm.weight: {shape: [512], type: f32, mean: 1}
      attn_output.weight: {shape: [8192, 2816]}
