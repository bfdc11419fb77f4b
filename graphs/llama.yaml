# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Mixtral, and dense Llama models, which are those with no experts.
version: 1
architecture: llama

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
  rope_width:   {key: rope.dimension_count, default: 0}
  window:       {key: attention.sliding_window, default: 0}
  experts:      {key: expert_count, default: 0}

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
      heads: $heads
      kv_heads: $kv_heads
      window: {size: $window}
      rope:
        pairs: adjacent
        base: $rope_base
        scaling: $rope_scaling
        factor: $rope_factor
        context: $rope_context
        round: $yarn_round
        attention_factor: $yarn_scale
        width: $rope_width
        divisors: [/rope_freqs, none]
    ffn_norm: {op: rmsnorm, in: attention, weight: ffn_norm, eps: $eps}
    router:   {if: $experts, op: router, in: ffn_norm, weight: ffn_gate_inp, top_k: $top_k, normalize: true}
    group:    {if: $experts, op: group, in: router}
    routed:
      if: $experts
      op: routed_experts
      in: [ffn_norm, group]
      weights:    # early files have a tensor for each expert
        gate: [ffn_gate_exps, ffn_gate_up_exps.$part, ffn_gate.$expert]
        up:   [ffn_up_exps, ffn_gate_up_exps.$part, ffn_up.$expert]
        down: [ffn_down_exps, ffn_down.$expert]
    dense:
      unless: $experts
      op: shared_expert
      in: ffn_norm
      weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}
    mix: {op: combine, in: [attention, routed, dense]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  stop: ["</s>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"]
