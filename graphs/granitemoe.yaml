# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Granite 3 MoE. Embeddings, scores, branches and logits each have a scale.
version: 1
architecture: granitemoe

params:
  layers:       {key: block_count}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  top_k:        {key: expert_used_count}
  eps:          {key: attention.layer_norm_rms_epsilon}
  rope_base:    {key: rope.freq_base, default: 10000}
  rope_scaling: {key: rope.scaling.type, default: linear}
  rope_factor:  {key: rope.scaling.factor, default: $scale_linear}
  scale_linear: {key: rope.scale_linear, default: 1}
  rope_context: {key: rope.scaling.original_context_length, default: $context}
  context:      {key: context_length, default: 0}
  yarn_scale:   {key: rope.scaling.yarn_attn_factor, default: 0}
  yarn_round:   {key: rope.scaling.yarn_truncate, default: true}
  shared_width: {key: expert_shared_feed_forward_length, default: 0}
  embedding_scale: {key: embedding_scale, default: 1}
  attention_scale: {key: attention.scale, default: 0}
  residual_scale:  {key: residual_scale, default: 1}
  logit_scale:     {key: logit_scale, default: 1}
  uses_rope:       {key: rope.scaling.finetuned, only: 1}

input:
  x: {op: embedding, table: token_embd, scale: $embedding_scale}

layer:
  repeat: $layers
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
      heads: $heads
      kv_heads: $kv_heads
      rope:
        pairs: adjacent
        base: $rope_base
        scaling: $rope_scaling
        factor: $rope_factor
        context: $rope_context
        round: $yarn_round
        attention_factor: $yarn_scale
      scale: $attention_scale
      branch_scale: $residual_scale
    ffn_norm: {op: rmsnorm, in: attention, weight: ffn_norm, eps: $eps}
    router:   {op: router, in: ffn_norm, weight: ffn_gate_inp, top_k: $top_k, normalize: true}
    group:    {op: group, in: router}
    routed:
      op: routed_experts
      in: [ffn_norm, group]
      weights:
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part]
        down: ffn_down_exps
    shared:
      if: $shared_width
      op: shared_expert
      in: ffn_norm
      weights: {gate: ffn_gate_shexp, up: ffn_up_shexp, down: ffn_down_shexp}
    mix: {op: combine, in: [attention, routed, shared], branch_scale: $residual_scale}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd], divisor: $logit_scale}

text:
  splitter: refact
  stop: ["<|end_of_text|>"]
