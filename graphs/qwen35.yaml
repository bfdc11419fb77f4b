# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Dense Qwen3.5. Three layers in four have a gated delta net in place of attention.
version: 1
architecture: qwen35

params:
  layers:       {key: block_count}
  mtp_layers:   {key: nextn_predict_layers, default: 0}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  eps:          {key: attention.layer_norm_rms_epsilon}
  rope_base:    {key: rope.freq_base, default: 10000}
  rope_scaling: {key: rope.scaling.type, default: linear}
  rope_factor:  {key: rope.scaling.factor, default: 1}
  rope_context: {key: rope.scaling.original_context_length, default: $context}
  context:      {key: context_length, default: 0}
  yarn_scale:   {key: rope.scaling.yarn_attn_factor, default: 0}
  rope_width:   {key: rope.dimension_count, default: 0}
  interval:     {key: full_attention_interval, default: 4}
  recurrent:    {key: attention.recurrent_layers, default: {if: {every: $interval}, then: 0, else: 1}}
  key_heads:    {key: ssm.group_count}
  key_width:    {key: ssm.state_size}
  value_heads:  {key: ssm.time_step_rank}
  sharing:      {key: ssm.v_head_reordered, names: {0: neighbours, 1: in_turn}, default: in_turn}
  inner_width:  {key: ssm.inner_size}
  merged:       {has: attn_qkv_gate.weight}  # newer files merge the projections in pairs

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  skip_last: $mtp_layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}

    # The delta net
    qkv_gates:  {op: linear, in: attn_norm, weight: attn_qkv_gate}
    beta_alpha: {op: linear, in: attn_norm, weight: ssm_beta_alpha}
    qkv:
      - {if: $merged, op: slice, in: qkv_gates, skip_last: $inner_width}
      - {op: linear, in: attn_norm, weight: attn_qkv}
    gates:
      - {if: $merged, op: slice, in: qkv_gates, last: $inner_width}
      - {op: linear, in: attn_norm, weight: attn_gate}
    beta:
      - {if: $merged, op: slice, in: beta_alpha, parts: 2, part: 0}
      - {op: linear, in: attn_norm, weight: ssm_beta}
    alpha:
      - {if: $merged, op: slice, in: beta_alpha, parts: 2, part: 1}
      - {op: linear, in: attn_norm, weight: ssm_alpha}
    conv: {op: convolution, in: qkv, weight: ssm_conv1d, activation: silu}
    delta:
      op: delta_rule
      in: conv
      step: alpha
      rate: beta
      weights: {decay: ssm_a, step_bias: [ssm_dt.bias, ssm_dt]}  # Ollama's files have the second
      key_heads: $key_heads
      key_width: $key_width
      sharing: $sharing
    delta_norm: {op: rmsnorm, in: delta, weight: ssm_norm, groups: $value_heads, eps: $eps}
    gated:      {op: gate, in: delta_norm, by: gates, activation: silu}

    mixer:
      - {if: $recurrent, op: linear, in: gated, weight: ssm_out}
      - op: attention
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
        gated: true
        rope: {pairs: halves, base: $rope_base, width: $rope_width,
               scaling: $rope_scaling, factor: $rope_factor, context: $rope_context, attention_factor: $yarn_scale}
    mixed:    {op: combine, in: [x, mixer]}
    ffn_norm: {op: rmsnorm, in: mixed, weight: post_attention_norm, eps: $eps}
    ffn:      {op: shared_expert, in: ffn_norm, weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}}
    mix:      {op: combine, in: [mixed, ffn]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  splitter: qwen35
