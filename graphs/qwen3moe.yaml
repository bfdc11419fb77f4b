# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Qwen3-30B-A3B and Qwen3-235B-A22B. Each head of the queries and keys has a norm.
version: 1
architecture: qwen3moe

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

input:
  x: {op: embedding, table: token_embd}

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
        q_norm: attn_q_norm
        k_norm: attn_k_norm
      heads: $heads
      kv_heads: $kv_heads
      eps: $eps
      rope:
        pairs: halves
        base: $rope_base
        scaling: $rope_scaling
        factor: $rope_factor
        context: $rope_context
        round: $yarn_round
        attention_factor: $yarn_scale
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
    mix: {op: combine, in: [attention, routed]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  splitter: qwen2
  stop: ["<|im_end|>", "<|endoftext|>"]
