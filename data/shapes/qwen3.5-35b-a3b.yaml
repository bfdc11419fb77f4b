# The shapes of Qwen3.5-35B-A3B, for `moe-sched synth`. qwen1.5-moe-a2.7b.yaml explains the weights.
architecture: qwen35moe
layers: 40
cycle: [delta_net, delta_net, delta_net, attention]
after: [prediction_head]
vocabulary: 248320
splitter: qwen35

type: q4_k_s
mixes:
  q4_k_s: {type: q4_k, except: {output.weight: q6_k}}
  iq3_xxs:
    type: q6_k
    except: {ffn_gate_exps.weight: iq3_xxs, ffn_up_exps.weight: iq3_xxs, ffn_down_exps.weight: iq3_xxs}
  iq2_s:
    type: q5_k
    except: {ffn_gate_exps.weight: iq2_s, ffn_up_exps.weight: iq2_s, ffn_down_exps.weight: iq2_s}

integers:
  context_length: 262144
  embedding_length: 2048
  attention.head_count: 16
  attention.head_count_kv: 2
  attention.key_length: 256
  attention.value_length: 256
  rope.dimension_count: 64
  rope.dimension_sections: [11, 11, 10, 0]
  expert_count: 256
  expert_used_count: 8
  expert_feed_forward_length: 512
  expert_shared_feed_forward_length: 512
  full_attention_interval: 4
  nextn_predict_layers: 1
  ssm.conv_kernel: 4
  ssm.state_size: 128
  ssm.group_count: 16
  ssm.time_step_rank: 32
  ssm.inner_size: 4096

floats:
  rope.freq_base: 10000000
  attention.layer_norm_rms_epsilon: 1e-6

tensors:
  token_embd.weight:  {shape: [2048, 248320], deviation: 1}
  output_norm.weight: {shape: [2048], type: f32, mean: 1}
  output.weight:      {shape: [2048, 248320]}

layer_tensors:
  attn_norm.weight:           {shape: [2048], type: f32, mean: 1}
  post_attention_norm.weight: {shape: [2048], type: f32, mean: 1}
  ffn_gate_inp.weight:        {shape: [2048, 256], type: f32}
  ffn_gate_exps.weight:       {shape: [2048, 512, 256]}
  ffn_up_exps.weight:         {shape: [2048, 512, 256]}
  ffn_down_exps.weight:       {shape: [512, 2048, 256]}
  ffn_gate_inp_shexp.weight:  {shape: [2048], type: f32}
  ffn_gate_shexp.weight:      {shape: [2048, 512]}
  ffn_up_shexp.weight:        {shape: [2048, 512]}
  ffn_down_shexp.weight:      {shape: [512, 2048], deviation: 0.01}

kinds:
  delta_net:
    tensors:
      attn_qkv.weight:   {shape: [2048, 8192]}
      attn_gate.weight:  {shape: [2048, 4096]}
      ssm_conv1d.weight: {shape: [4, 8192], type: f32, deviation: 0.5}
      ssm_alpha.weight:  {shape: [2048, 32]}
      ssm_beta.weight:   {shape: [2048, 32]}
      ssm_a:             {shape: [32], type: f32, mean: -0.1}
      ssm_dt.bias:       {shape: [32], type: f32}
      ssm_norm.weight:   {shape: [128], type: f32, mean: 1}
      ssm_out.weight:    {shape: [4096, 2048], deviation: 0.002}
  attention:
    tensors:
      attn_q.weight:      {shape: [2048, 8192]}
      attn_q_norm.weight: {shape: [256], type: f32, mean: 1}
      attn_k.weight:      {shape: [2048, 512]}
      attn_k_norm.weight: {shape: [256], type: f32, mean: 1}
      attn_v.weight:      {shape: [2048, 512]}
      attn_output.weight: {shape: [4096, 2048], deviation: 0.002}
  prediction_head:
    tensors:
      attn_q.weight:      {shape: [2048, 8192]}
      attn_q_norm.weight: {shape: [256], type: f32, mean: 1}
      attn_k.weight:      {shape: [2048, 512]}
      attn_k_norm.weight: {shape: [256], type: f32, mean: 1}
      attn_v.weight:      {shape: [2048, 512]}
      attn_output.weight: {shape: [4096, 2048], deviation: 0.002}
      nextn.eh_proj.weight:          {shape: [4096, 2048]}
      nextn.enorm.weight:            {shape: [2048], type: f32, mean: 1}
      nextn.hnorm.weight:            {shape: [2048], type: f32, mean: 1}
      nextn.shared_head_norm.weight: {shape: [2048], type: f32, mean: 1}
