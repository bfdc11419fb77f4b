# yaml-language-server: $schema=../yaml/graph.schema.json
#
# ONNX Runtime's com.microsoft.QMoE operator, under its own names, for `moe-sched apply`.
version: 1

params:
  k: 1
  expert_weight_bits: 4
  block_size: 0
  normalize_routing_weights: 0
  activation_type: relu
  activation_alpha: 1
  activation_beta: 0
  swiglu_limit: inf
  swiglu_fusion: 0
  use_sparse_mixer: {only: 0}
  quant_type: {only: int}

input:
  x:      {op: rows, tensor: input}
  logits: {op: rows, tensor: router_probs}

output:
  router: {op: router, in: logits, top_k: $k, normalize: $normalize_routing_weights}
  group:  {op: group, in: router}
  output:
    op: routed_experts
    in: [x, group]
    weights:
      gate:
        <<: &integers {bits: $expert_weight_bits, block_size: $block_size}
        tensor: fc1_experts_weights
        scales: fc1_scales
        zero_points: fc1_zero_points
        bias: fc1_experts_bias
      up:
        <<: *integers
        tensor: [fc3_experts_weights, none]
        scales: fc3_scales
        zero_points: fc3_zero_points
        bias: fc3_experts_bias
      down:
        <<: *integers
        tensor: fc2_experts_weights
        scales: fc2_scales
        zero_points: fc2_zero_points
        bias: fc2_experts_bias
      awq_scale: [awq_scale, none]    # not the operator's: see doc/qmoe.md
    activation: $activation_type
    alpha: $activation_alpha
    beta: $activation_beta
    limit: $swiglu_limit
    fusion: $swiglu_fusion
