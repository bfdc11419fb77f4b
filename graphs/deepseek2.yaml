# yaml-language-server: $schema=../yaml/graph.schema.json
#
# DeepSeek V2 and V3, Kimi K2 and GLM-4.7-Flash: latent attention, and a few dense layers first.
version: 1
architecture: deepseek2

params:
  layers:       {key: block_count}
  mtp_layers:   {key: nextn_predict_layers, default: 0}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: 1}  # all heads share the latent
  top_k:        {key: expert_used_count}
  eps:          {key: attention.layer_norm_rms_epsilon}
  dense_layers: {key: leading_dense_block_count, default: 0}
  dense:        {first: $dense_layers}
  biased:       {has: exp_probs_b.bias}  # as from V3 on
  score:        {key: expert_gating_func, names: {1: softmax, 2: sigmoid}, default: {if: $biased, then: sigmoid, else: softmax}}
  normalize:    {key: expert_weights_norm, default: false}
  expert_scale: {key: expert_weights_scale, default: 1}
  groups:       {key: expert_group_count, default: 1}
  kept_groups:  {key: expert_group_used_count, default: 1}
  group_best:   {if: $biased, then: 2, else: 1}
  low_rank_q:   {has: attn_q_a.weight}
  key_width:    {key: attention.key_length_mla, default: $old_key}
  value_width:  {key: attention.value_length_mla, default: $old_value}
  old_key:      {key: attention.key_length}
  old_value:    {key: attention.value_length}
  rope_base:    {key: rope.freq_base, default: 10000}
  rope_scaling: {key: rope.scaling.type, default: linear}
  rope_factor:  {key: rope.scaling.factor, default: 1}
  rope_context: {key: rope.scaling.original_context_length, default: $context}
  context:      {key: context_length, default: 0}
  yarn_scale:   {key: rope.scaling.yarn_attn_factor, default: 0}
  rope_width:   {key: rope.dimension_count}
  yarn_log:     {key: rope.scaling.yarn_log_multiplier, default: 0}
  yarn_fast:    {key: rope.scaling.yarn_beta_fast, default: 32}
  yarn_slow:    {key: rope.scaling.yarn_beta_slow, default: 1}
  window:       {key: attention.sliding_window, only: 0}

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  skip_last: $mtp_layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}
    q_low:     {op: linear, in: attn_norm, weight: attn_q_a}
    q_norm:    {op: rmsnorm, in: q_low, weight: attn_q_a_norm, eps: $eps}
    queries:
      - {if: $low_rank_q, op: linear, in: q_norm, weight: attn_q_b}
      - {op: linear, in: attn_norm, weight: attn_q}
    latents: {op: linear, in: attn_norm, weight: attn_kv_a_mqa}
    attention:
      op: latent_attention
      queries: queries
      latents: latents
      weights: {norm: attn_kv_a_norm, k: [attn_k_b, attn_kv_b.$part], v: [attn_v_b, attn_kv_b.$part]}
      heads: $heads
      key_width: $key_width
      value_width: $value_width
      eps: $eps
      rope: {pairs: adjacent, base: $rope_base, width: $rope_width,
             scaling: $rope_scaling, factor: $rope_factor, context: $rope_context, attention_factor: $yarn_scale,
             log_multiplier: $yarn_log, beta_fast: $yarn_fast, beta_slow: $yarn_slow}
    attended: {op: linear, in: attention, weight: attn_output}
    mixed:    {op: combine, in: [x, attended]}
    ffn_norm: {op: rmsnorm, in: mixed, weight: ffn_norm, eps: $eps}
    router:
      op: router
      in: ffn_norm
      weight: ffn_gate_inp
      bias: [exp_probs_b.bias, none]
      score: $score
      top_k: $top_k
      normalize: $normalize
      scale: $expert_scale
      groups: {count: $groups, kept: $kept_groups, best: $group_best}
    group: {op: group, in: router}
    routed:
      unless: $dense
      op: routed_experts
      in: [ffn_norm, group]
      weights:
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part]
        down: ffn_down_exps
    shared:
      - {if: $dense, op: shared_expert, in: ffn_norm, weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}}
      - op: shared_expert
        in: ffn_norm
        weights: {gate: ffn_gate_shexp, up: ffn_up_shexp, down: ffn_down_shexp}
    mix: {op: combine, in: [mixed, routed, shared]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

ignore:
  tensors: [blk.*.attn_kv_b.weight]  # some files keep it beside its halves
