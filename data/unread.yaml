# What a model's file may hold though its graph does not read it. Any other such tensor, or key under
# the architecture's name, is refused, since the model would run with other maths than its own.
# Keys are written without the architecture. In a list, * stands for any text.

# Passed over. A graph's own `ignore` adds to these.
ignore:
  tensors:
    - v.*                    # vision
    - model.vision_tower.*
    - a.*                    # audio
    - mm.*                   # their projectors
    - mtp.*                  # multi-token prediction, outside the layers
    - blk.*.nextn.*          # and inside them
    - "*.input_scale"        # for hardware that rounds activations to a fixed scale
  keys:
    # The tensors show these.
    - block_count
    - embedding_length
    - feed_forward_length
    - expert_feed_forward_length
    - expert_shared_feed_forward_length
    - expert_shared_count
    - expert_count
    - vocab_size
    - attention.head_dim
    - attention.key_length
    - attention.value_length
    - attention.key_length_swa
    - attention.value_length_swa
    - attention.q_lora_rank
    - attention.kv_lora_rank
    - rope.dimension_count
    - shortconv.l_cache
    - ssm.conv_kernel
    - ssm.inner_size
    # A stage that needs one of these has no default for it, so its graph has chosen a value.
    - attention.head_count
    - attention.head_count_kv
    - expert_used_count
    # The engine reads this one.
    - context_length
    # Converters copy these from any model. No op has a LayerNorm, and the layout is a remark.
    - attention.layer_norm_epsilon
    - tensor_data_layout
    # Until 2024 the converter wrote this as true for any model that lacks it, such as Qwen1.5.
    - use_parallel_residual
    # Images and sound.
    - vision.*
    - audio.*
    - mm.*
    - "*_token_id"
    - "*deepstack*"
    # These share out RoPE's pairs among an image's axes. Text has one position on all of them.
    - rope.dimension_sections
    - rope.section_order
    - "*mrope*"
    # These count only beside a factor or a scale, which is checked.
    - rope.scaling.type
    - rope.scaling.finetuned
    - rope.scaling.original_context_length
    - attention.temperature_length

# Passed over at these values, which turn something off or say what the ops do anyway.
neutral:
  attention.causal: 1
  attention.clamp_kqv: 0
  attention.max_alibi_bias: 0
  attention.scale: 0
  attention.shared_kv_layers: 0
  attention.sliding_window: 0
  attention.temperature_scale: 0
  attn_logit_softcapping: 0
  embedding_length_per_layer_input: 0
  embedding_scale: [0, 1]
  expert_gating_func: 1
  expert_group_count: [0, 1]
  expert_group_used_count: [0, 1]
  expert_weights_scale: [0, 1]
  final_logit_softcapping: 0
  leading_dense_block_count: 0
  logit_scale: [0, 1]
  nextn_predict_layers: 0
  pooling_type: 0
  residual_scale: [0, 1]
  rope.scale_linear: [0, 1]
  rope.scaling.attn_factor: [0, 1]
  rope.scaling.factor: [0, 1]
  rope.scaling.yarn_attn_factor: 0
  rope.scaling.yarn_ext_factor: [-1, 1]
  rope.scaling.yarn_log_multiplier: 0
  swiglu_clamp: 0
  swiglu_clamp_exp: 0
  swiglu_clamp_shexp: 0

# Passed over if the stages that have this option all have the key's value anyway.
options:
  attention.sliding_window: window.size
  expert_weights_norm: normalize
  norm_top_k_prob: normalize
  rope.freq_base: rope.base
  rope.freq_base_swa: rope.base
  rope.scaling.yarn_beta_fast: rope.beta_fast
  rope.scaling.yarn_beta_slow: rope.beta_slow
  rope.scaling.yarn_truncate: rope.round

# Keys outside the architecture's name that are refused, with what they mean.
refused:
  prism.hadamard.*: its weights are stored rotated
