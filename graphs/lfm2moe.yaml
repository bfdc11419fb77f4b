# yaml-language-server: $schema=../yaml/graph.schema.json
#
# LFM2's mixtures of experts. The layers that have no KV heads have a short convolution.
version: 1
architecture: lfm2moe

params:
  layers:       {key: block_count}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  top_k:        {key: expert_used_count}
  eps:          {key: attention.layer_norm_rms_epsilon}
  dense_layers: {key: leading_dense_block_count, default: 0}
  dense:        {first: $dense_layers}
  score:        {key: expert_gating_func, names: {1: softmax, 2: sigmoid}}
  rope_base:    {key: rope.freq_base, default: 10000}
  rope_scaling: {key: rope.scaling.type, default: linear}
  rope_factor:  {key: rope.scaling.factor, default: 1}
  rope_context: {key: rope.scaling.original_context_length, default: $context}
  context:      {key: context_length, default: 0}
  yarn_scale:   {key: rope.scaling.yarn_attn_factor, default: 0}

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}

    # c * convolution(b * u)
    projected: {op: linear, in: attn_norm, weight: shortconv.in_proj}
    b:         {op: slice, in: projected, parts: 3, part: 0}
    c:         {op: slice, in: projected, parts: 3, part: 1}
    u:         {op: slice, in: projected, parts: 3, part: 2}
    gated_in:  {op: gate, in: u, by: b}
    conv:      {op: convolution, in: gated_in, weight: shortconv.conv}
    gated_out: {op: gate, in: conv, by: c}

    mixer:
      - if: $kv_heads
        op: attention
        in: attn_norm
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
        rope: {pairs: halves, base: $rope_base,
               scaling: $rope_scaling, factor: $rope_factor, context: $rope_context, attention_factor: $yarn_scale}
      - {op: linear, in: gated_out, weight: shortconv.out_proj}
    mixed:    {op: combine, in: [x, mixer]}
    ffn_norm: {op: rmsnorm, in: mixed, weight: ffn_norm, eps: $eps}
    router:
      op: router
      in: ffn_norm
      weight: ffn_gate_inp
      bias: exp_probs_b.bias
      score: $score
      top_k: $top_k
      normalize: true
    group: {op: group, in: router}
    routed:
      unless: $dense
      op: routed_experts
      in: [ffn_norm, group]
      weights:
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part]
        down: ffn_down_exps
    ffn: {if: $dense, op: shared_expert, in: ffn_norm, weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}}
    mix: {op: combine, in: [mixed, routed, ffn]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: token_embd_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  splitter: lfm2
