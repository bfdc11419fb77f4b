# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Nemotron 3. Each layer is just one of three things: Mamba-2, attention with no RoPE, or experts.
version: 1
architecture: nemotron_h_moe

params:
  layers:       {key: block_count}
  mtp_layers:   {key: nextn_predict_layers, default: 0}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  top_k:        {key: expert_used_count}
  eps:          {key: attention.layer_norm_rms_epsilon, default: $other_eps}
  other_eps:    {key: attention.layer_norm_epsilon}
  rope_base:    {key: rope.freq_base, default: 0}  # files have it, but nothing turns
  has_experts:  {key: feed_forward_length}
  latent_width: {key: moe_latent_size, default: 0}
  score:        {key: expert_gating_func, names: {1: softmax, 2: sigmoid}, default: sigmoid}
  normalize:    {key: expert_weights_norm, default: false}
  expert_scale: {key: expert_weights_scale, default: 1}
  groups:       {key: expert_group_count, default: 1}
  kept_groups:  {key: expert_group_used_count, default: 1}
  inner_width:  {key: ssm.inner_size}
  ssm_heads:    {key: ssm.time_step_rank}
  ssm_groups:   {key: ssm.group_count}
  state_size:   {key: ssm.state_size}

input:
  x: {op: embedding, table: token_embd}

layer:
  repeat: $layers
  skip_last: $mtp_layers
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

    # An expert has no gate: it is down(relu(up x)^2). The routed ones may work on narrower rows.
    router:
      op: router
      in: attn_norm
      weight: ffn_gate_inp
      bias: exp_probs_b.bias
      score: $score
      top_k: $top_k
      normalize: $normalize
      scale: $expert_scale
      groups: {count: $groups, kept: $kept_groups}
    group:    {op: group, in: router}
    narrowed: {op: linear, in: attn_norm, weight: ffn_latent_down}
    narrow_routed: &routed
      op: routed_experts
      in: [narrowed, group]
      weights: {gate: ffn_up_exps, down: ffn_down_exps}
      activation: relu_squared
    routed:
      - {if: $latent_width, op: linear, in: narrow_routed, weight: ffn_latent_up}
      - {<<: *routed, in: [attn_norm, group]}
    shared:
      op: shared_expert
      in: attn_norm
      weights: {gate: ffn_up_shexp, down: ffn_down_shexp}
      activation: relu_squared

    branch:
      - {if: $has_experts, op: combine, in: [routed, shared]}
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
        rope: {pairs: none}
      - {op: linear, in: scan_norm, weight: ssm_out}
    mix: {op: combine, in: [x, branch]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  splitter: pixtral
