# yaml-language-server: $schema=../yaml/graph.schema.json
#
# Dense Qwen2 and Qwen2.5. Queries, keys and values have biases.
version: 1
architecture: qwen2

params:
  layers:       {key: block_count}
  heads:        {key: attention.head_count}
  kv_heads:     {key: attention.head_count_kv, default: $heads}
  eps:          {key: attention.layer_norm_rms_epsilon}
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
      rope: {pairs: halves, base: $rope_base,
             scaling: $rope_scaling, factor: $rope_factor, context: $rope_context, attention_factor: $yarn_scale}
    ffn_norm: {op: rmsnorm, in: attention, weight: ffn_norm, eps: $eps}
    ffn:      {op: shared_expert, in: ffn_norm, weights: {gate: ffn_gate, up: ffn_up, down: ffn_down}}
    mix:      {op: combine, in: [attention, ffn]}
  next: {x: mix}

output:
  norm:   {op: rmsnorm, in: x, weight: output_norm, eps: $eps}
  logits: {op: linear, in: norm, weight: [output, token_embd]}

text:
  splitter: qwen2
