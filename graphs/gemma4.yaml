# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Gemma 4 26B-A4B. Most layers see a window. Each has a dense network beside its experts, and each
# branch has a norm at its end too.
version: 1
architecture: gemma4

params:
  layers:        {key: block_count}
  heads:         {key: attention.head_count}
  kv_heads:      {key: attention.head_count_kv, default: $heads}
  top_k:         {key: expert_used_count}
  eps:           {key: attention.layer_norm_rms_epsilon}
  width:         {key: embedding_length}
  root_width:    {sqrt: $width}
  cap:           {key: final_logit_softcapping, default: 0}
  windowed:      {key: attention.sliding_window_pattern}
  window:        {key: attention.sliding_window}
  window_base:   {key: rope.freq_base_swa, default: 10000}
  window_turned: {key: rope.dimension_count_swa, default: 0}
  rope_base:     {key: rope.freq_base, default: 10000}
  rope_width:    {key: rope.dimension_count, default: 0}
  layer_inputs:  {key: embedding_length_per_layer_input, only: 0}
  shared_caches: {key: attention.shared_kv_layers, only: 0}

input:
  x: {op: embedding, table: token_embd, scale: $root_width}

layer:
  repeat: $layers
  prefix: blk.$layer.
  stages:
    attn_norm: {op: rmsnorm, in: x, weight: attn_norm, eps: $eps}
    attention:
      - &attention
        if: $windowed
        op: attention
        in: attn_norm
        weights:
          q: [attn_q, attn_qkv.$part]
          k: [attn_k, attn_qkv.$part]
          v: [attn_v, attn_k, attn_qkv.$part]  # some layers' values are their keys, before the norm
          out: attn_output
          q_norm: attn_q_norm
          k_norm: attn_k_norm
        value_norm: true
        heads: $heads
        kv_heads: $kv_heads
        eps: $eps
        scale: 1
        window: {size: $window}
        rope: {pairs: halves, base: $window_base, width: $window_turned}
      - <<: *attention
        if: 1
        window: {size: 0}
        rope: {pairs: halves, base: $rope_base, width: $rope_width, divisors: /rope_freqs}
    attended: {op: rmsnorm, in: attention, weight: post_attention_norm, eps: $eps}
    mixed:    {op: combine, in: [x, attended]}

    # Named in full, ffn_gate_inp.weight does not take ffn_gate_inp.scale as its own scale.
    router_norm: {op: rmsnorm, in: mixed, weight: ffn_gate_inp.scale, eps: $eps}
    scores:      {op: linear, in: router_norm, weight: ffn_gate_inp.weight, divisor: $root_width}
    router:      {op: router, in: scores, top_k: $top_k, normalize: true}
    group:       {op: group, in: router}
    expert_norm: {op: rmsnorm, in: mixed, weight: pre_ffw_norm_2, eps: $eps}
    routed:
      op: routed_experts
      in: [expert_norm, group]
      weights:
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part]
        down: ffn_down_exps
      activation: gelu
    routed_norm: {op: rmsnorm, in: routed, weight: post_ffw_norm_2, eps: $eps}

    ffn_norm: {op: rmsnorm, in: mixed, weight: ffn_norm, eps: $eps}
    shared:
      op: shared_expert
      in: ffn_norm
      weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}
      activation: gelu
    shared_norm: {op: rmsnorm, in: shared, weight: post_ffw_norm_1, eps: $eps}

    both:      {op: combine, in: [shared_norm, routed_norm]}
    both_norm: {op: rmsnorm, in: both, weight: post_ffw_norm, eps: $eps}
    mix:       {op: combine, in: [mixed, both_norm], weight: [layer_output_scale, none]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}
  capped: {op: softcap, in: logits, cap: $cap}
