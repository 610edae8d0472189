#include "common/formats/gguf/names.hpp"

#include <array>
#include <span>
#include <string_view>

#include "common/error.hpp"

namespace tandem {
namespace {

using enum ValueChange;

struct Rule {
  std::string_view logical;
  std::string_view stored;
  ValueChange change = kNone;
  Tiling tiling = Tiling::kNone;
};

constexpr auto kModelRules = std::to_array<Rule>({
    {"embed_tokens.weight", "token_embd.weight"},
    {"norm.weight", "output_norm.weight", kPlusOne},
    {"lm_head.weight", "output.weight"},
});

constexpr auto kMtpRules = std::to_array<Rule>({
    {"mtp.fc.weight", "nextn.eh_proj.weight"},
    {"mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight", kPlusOne},
    {"mtp.pre_fc_norm_hidden.weight", "nextn.hnorm.weight", kPlusOne},
    {"mtp.norm.weight", "nextn.shared_head_norm.weight", kPlusOne},
});

constexpr auto kLayerRules = std::to_array<Rule>({
    {"input_layernorm.weight", "attn_norm.weight", kPlusOne},
    {"post_attention_layernorm.weight", "post_attention_norm.weight", kPlusOne},
    {"mlp.gate_proj.weight", "ffn_gate.weight"},
    {"mlp.up_proj.weight", "ffn_up.weight"},
    {"mlp.down_proj.weight", "ffn_down.weight"},
    {"mlp.gate.weight", "ffn_gate_inp.weight"},
    {"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"},
    {"mlp.experts.gate_proj.weight", "ffn_gate_exps.weight"},
    {"mlp.experts.up_proj.weight", "ffn_up_exps.weight"},
    {"mlp.experts.down_proj.weight", "ffn_down_exps.weight"},
    {"mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight"},
    {"mlp.shared_expert.up_proj.weight", "ffn_up_shexp.weight"},
    {"mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight"},
    {"self_attn.q_proj.weight", "attn_q.weight"},
    {"self_attn.k_proj.weight", "attn_k.weight"},
    {"self_attn.v_proj.weight", "attn_v.weight"},
    {"self_attn.o_proj.weight", "attn_output.weight"},
    {"self_attn.q_norm.weight", "attn_q_norm.weight", kPlusOne},
    {"self_attn.k_norm.weight", "attn_k_norm.weight", kPlusOne},
    {"linear_attn.in_proj_qkv.weight", "attn_qkv.weight", kNone, Tiling::kRowsAfterQk},
    {"linear_attn.in_proj_z.weight", "attn_gate.weight", kNone, Tiling::kRows},
    {"linear_attn.in_proj_a.weight", "ssm_alpha.weight", kNone, Tiling::kRows},
    {"linear_attn.in_proj_b.weight", "ssm_beta.weight", kNone, Tiling::kRows},
    {"linear_attn.A_log", "ssm_a", kNegativeExp, Tiling::kRows},
    {"linear_attn.dt_bias", "ssm_dt.bias", kNone, Tiling::kRows},
    {"linear_attn.conv1d.weight", "ssm_conv1d.weight", kNone, Tiling::kRowsAfterQk},
    {"linear_attn.norm.weight", "ssm_norm.weight"},
    {"linear_attn.out_proj.weight", "ssm_out.weight", kNone, Tiling::kColumns},
});

GgufName apply(std::span<const Rule> rules, const std::string& name, const std::string& stored_prefix) {
  for (const Rule& rule : rules) {
    if (rule.logical == name) return {stored_prefix + std::string(rule.stored), rule.change, rule.tiling};
  }
  throw Error("GGUF files have no tensor for " + name + ".");
}

}  // namespace

GgufName gguf_name(const std::string& logical, int layers) {
  constexpr std::string_view kLayers = "layers.";
  constexpr std::string_view kMtpLayer = "mtp.layers.0.";
  const std::string mtp_block = gguf_block_prefix(layers);
  if (logical.starts_with(kMtpLayer)) return apply(kLayerRules, logical.substr(kMtpLayer.size()), mtp_block);
  if (logical.starts_with("mtp.")) return apply(kMtpRules, logical, mtp_block);
  if (!logical.starts_with(kLayers)) return apply(kModelRules, logical, "");
  const std::string indexed = logical.substr(kLayers.size());
  const std::size_t rest = indexed.find('.') + 1;
  return apply(kLayerRules, indexed.substr(rest), "blk." + indexed.substr(0, rest));
}

}  // namespace tandem
