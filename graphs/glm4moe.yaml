# yaml-language-server: $schema=../yaml/graph.schema.json
#
# GLM-4.5 to 4.7, and GLM-4.5-Air. A few dense layers come first.
version: 1
architecture: glm4moe

params:
  layers:       {key: block_count}
  mtp_layers:   {key: nextn_predict_layers, default: 0}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  top_k:        {key: expert_used_count}
  eps:          {key: attention.layer_norm_rms_epsilon}
  dense_layers: {key: leading_dense_block_count, default: 0}
  dense:        {first: $dense_layers}
  score:        {key: expert_gating_func, names: {1: softmax, 2: sigmoid}, default: sigmoid}
  normalize:    {key: expert_weights_norm, default: false}
  expert_scale: {key: expert_weights_scale, default: 1}
  groups:       {key: expert_group_count, default: 1}
  kept_groups:  {key: expert_group_used_count, default: 1}
  rope_base:    {key: rope.freq_base, default: 10000}
  rope_scaling: {key: rope.scaling.type, default: linear}
  rope_factor:  {key: rope.scaling.factor, default: 1}
  rope_context: {key: rope.scaling.original_context_length, default: $context}
  context:      {key: context_length, default: 0}
  yarn_scale:   {key: rope.scaling.yarn_attn_factor, default: 0}
  rope_width:   {key: rope.dimension_count, default: 0}

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  skip_last: $mtp_layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}
    attention:
      op: attention
      in: attn_norm
      residual: x
      weights:
        q: [attn_q, attn_qkv.$part]
        k: [attn_k, attn_qkv.$part]
        v: [attn_v, attn_qkv.$part]
        out: attn_output
        q_norm: [attn_q_norm, none]
        k_norm: [attn_k_norm, none]
      heads: $heads
      kv_heads: $kv_heads
      eps: $eps
      rope: {pairs: halves, base: $rope_base, width: $rope_width,
             scaling: $rope_scaling, factor: $rope_factor, context: $rope_context, attention_factor: $yarn_scale}
    ffn_norm: {op: rmsnorm, in: attention, weight: post_attention_norm, eps: $eps}
    router:
      op: router
      in: ffn_norm
      weight: ffn_gate_inp
      bias: exp_probs_b.bias
      score: $score
      top_k: $top_k
      normalize: $normalize
      scale: $expert_scale
      groups: {count: $groups, kept: $kept_groups}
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
    mix: {op: combine, in: [attention, routed, shared]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

prediction_head:
  hidden: norm
  input:
    token:  {op: embedding, table: [nextn.embed_tokens, /token_embd]}
    before: {op: hidden_state}
    token_norm:  {op: rmsnorm, in: token, weight: nextn.enorm, eps: $eps}
    hidden_norm: {op: rmsnorm, in: before, weight: nextn.hnorm, eps: $eps}
    both: {op: concat, in: [token_norm, hidden_norm]}
    x:    {op: linear, in: both, weight: nextn.eh_proj}
  output:
    norm:   {op: rmsnorm, in: x, weight: [nextn.shared_head_norm, /output_norm], eps: $eps}
    logits: {op: linear, in: norm, weight: [nextn.shared_head_head, /output, /token_embd]}

text:
  splitter: glm4
