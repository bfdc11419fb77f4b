# The shapes of GLM-4.7-Flash, for `moe-sched synth`. qwen1.5-moe-a2.7b.yaml explains the weights.
architecture: deepseek2
layers: 47
first: [dense]
cycle: [experts]
vocabulary: 154880
splitter: glm4

type: q4_k_m
mixes:
  q4_k_m:
    type: q4_k
    except: {output.weight: q6_k, attn_k_b.weight: q5_0}
    in_sensitive_layers: {ffn_down.weight: q6_k, ffn_down_exps.weight: q6_k, ffn_down_shexp.weight: q6_k}

integers:
  context_length: 202752
  vocab_size: 154880
  embedding_length: 2048
  feed_forward_length: 10240
  leading_dense_block_count: 1
  attention.head_count: 20
  attention.head_count_kv: 1
  attention.q_lora_rank: 768
  attention.kv_lora_rank: 512
  attention.key_length: 576
  attention.value_length: 512
  attention.key_length_mla: 256
  attention.value_length_mla: 256
  rope.dimension_count: 64
  expert_count: 64
  expert_used_count: 4
  expert_shared_count: 1
  expert_feed_forward_length: 1536
  expert_gating_func: 2

floats:
  rope.freq_base: 1000000
  attention.layer_norm_rms_epsilon: 1e-5
  expert_weights_scale: 1.8

booleans:
  expert_weights_norm: 1

tensors:
  token_embd.weight:  {shape: [2048, 154880], deviation: 1}
  output_norm.weight: {shape: [2048], type: f32, mean: 1}
  output.weight:      {shape: [2048, 154880]}

layer_tensors:
  attn_norm.weight:      {shape: [2048], type: f32, mean: 1}
  attn_q_a.weight:       {shape: [2048, 768]}
  attn_q_a_norm.weight:  {shape: [768], type: f32, mean: 1}
  attn_q_b.weight:       {shape: [768, 5120]}
  attn_kv_a_mqa.weight:  {shape: [2048, 576]}
  attn_kv_a_norm.weight: {shape: [512], type: f32, mean: 1}
  attn_k_b.weight:       {shape: [192, 512, 20]}
  attn_v_b.weight:       {shape: [512, 256, 20]}
  attn_output.weight:    {shape: [5120, 2048], deviation: 0.002}
  ffn_norm.weight:       {shape: [2048], type: f32, mean: 1}

kinds:
  dense:
    tensors:
      ffn_gate.weight: {shape: [2048, 10240]}
      ffn_up.weight:   {shape: [2048, 10240]}
      ffn_down.weight: {shape: [10240, 2048], deviation: 0.01}
  experts:
    tensors:
      ffn_gate_inp.weight:   {shape: [2048, 64], type: f32}
      ffn_gate_exps.weight:  {shape: [2048, 1536, 64]}
      ffn_up_exps.weight:    {shape: [2048, 1536, 64]}
      ffn_down_exps.weight:  {shape: [1536, 2048, 64]}
      exp_probs_b.bias:      {shape: [64], type: f32, deviation: 0.002}
      ffn_gate_shexp.weight: {shape: [2048, 1536]}
      ffn_up_shexp.weight:   {shape: [2048, 1536]}
      ffn_down_shexp.weight: {shape: [1536, 2048], deviation: 0.01}
