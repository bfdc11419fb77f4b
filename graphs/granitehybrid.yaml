# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Granite 4 H. It is as granitemoe, with Mamba-2 in the layers that have no KV heads.
version: 1
architecture: granitehybrid

params:
  layers:          {key: block_count}
  heads:           {key: attention.head_count}
  kv_heads:        {key: attention.head_count_kv, default: $heads}
  experts:         {key: expert_count, default: 0}
  top_k:           {key: expert_used_count}
  eps:             {key: attention.layer_norm_rms_epsilon}
  shared_width:    {key: expert_shared_feed_forward_length, default: 0}
  embedding_scale: {key: embedding_scale, default: 1}
  attention_scale: {key: attention.scale, default: 0}
  residual_scale:  {key: residual_scale, default: 1}
  logit_scale:     {key: logit_scale, default: 1}
  rope_pairs:      {key: rope.scaling.finetuned, names: {0: none, 1: adjacent}, default: adjacent}
  rope_base:       {key: rope.freq_base, default: 10000}
  inner_width:     {key: ssm.inner_size}
  ssm_heads:       {key: ssm.time_step_rank}
  ssm_groups:      {key: ssm.group_count}
  state_size:      {key: ssm.state_size}

input:
  x: {op: embedding, table: token_embd, scale: $embedding_scale}

layer:
  repeat: $layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}

    # Mamba-2
    projected: {op: linear, in: attn_norm, weight: ssm_in}
    gates:     {op: slice, in: projected, first: $inner_width}
    xbc:       {op: slice, in: projected, skip_first: $inner_width, skip_last: $ssm_heads}
    steps:     {op: slice, in: projected, last: $ssm_heads}
    conv:      {op: convolution, in: xbc, weight: ssm_conv1d, activation: silu}
    scan:
      op: selective_scan
      in: conv
      step: steps
      weights: {decay: ssm_a, step_bias: ssm_dt.bias, skip: ssm_d}
      groups: $ssm_groups
      state_size: $state_size
    gated:     {op: gate, in: scan, by: gates, activation: silu}
    scan_norm: {op: rmsnorm, in: gated, weight: ssm_norm, groups: $ssm_groups, eps: $eps}

    mixer:
      - if: $kv_heads
        op: attention
        in: attn_norm
        weights:
          q: [attn_q, attn_qkv.$part]
          k: [attn_k, attn_qkv.$part]
          v: [attn_v, attn_qkv.$part]
          out: attn_output
        heads: $heads
        kv_heads: $kv_heads
        scale: $attention_scale
        rope: {pairs: $rope_pairs, base: $rope_base}
      - {op: linear, in: scan_norm, weight: ssm_out}
    mixed:    {op: combine, in: [x, mixer], branch_scale: $residual_scale}
    ffn_norm: {op: rmsnorm, in: mixed, weight: ffn_norm, eps: $eps}
    router:   {op: router, in: ffn_norm, weight: ffn_gate_inp, top_k: $top_k, normalize: true}
    group:    {op: group, in: router}
    routed:
      if: $experts
      op: routed_experts
      in: [ffn_norm, group]
      weights:
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part]
        down: ffn_down_exps
    shared:
      - {unless: $experts, op: shared_expert, in: ffn_norm, weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}}
      - if: $shared_width
        op: shared_expert
        in: ffn_norm
        weights: {gate: ffn_gate_shexp, up: ffn_up_shexp, down: ffn_down_shexp}
    mix: {op: combine, in: [mixed, routed, shared], branch_scale: $residual_scale}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd], divisor: $logit_scale}

text:
  splitter: dbrx
