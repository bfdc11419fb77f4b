# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Qwen3.5's mixtures of experts. Three layers in four have a gated delta net in place of attention.
version: 1
architecture: qwen35moe

params:
  layers:       {key: block_count}
  mtp_layers:   {key: nextn_predict_layers, default: 0}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  top_k:        {key: expert_used_count}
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
  delta_net:    {if: {has: nextn.eh_proj}, then: 0, else: $recurrent}   # a head always attends
  key_heads:    {key: ssm.group_count}
  key_width:    {key: ssm.state_size}
  value_heads:  {key: ssm.time_step_rank}
  sharing:      {key: ssm.v_head_reordered, names: {0: neighbours, 1: in_turn}, default: in_turn}

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  skip_last: $mtp_layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}

    # The delta net
    qkv:   {op: linear, in: attn_norm, weight: attn_qkv}
    gates: {op: linear, in: attn_norm, weight: attn_gate}
    alpha: {op: linear, in: attn_norm, weight: ssm_alpha}
    beta:  {op: linear, in: attn_norm, weight: ssm_beta}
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
      - {if: $delta_net, op: linear, in: gated, weight: ssm_out}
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
      op: shared_expert
      in: ffn_norm
      weights: {gate: ffn_gate_shexp, up: ffn_up_shexp, down: ffn_down_shexp, scale: ffn_gate_inp_shexp}
    mix: {op: combine, in: [mixed, routed, shared]}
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
  splitter: qwen35
