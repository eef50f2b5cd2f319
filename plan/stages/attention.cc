#include <algorithm>
#include <span>
#include <utility>

#include "plan/stages/declarations.h"

namespace traind {
namespace {

// Parts of the projection that the checkpoint has by turns, a group of heads at a time.
std::vector<AttentionSpec::Move> MovesOf(const ModelConfig& model, const LayerConfig& own) {
  const int64_t queries = own.query_size(), keys = own.kv_size();
  std::vector<AttentionSpec::Move> moves;
  int64_t stored = 0;
  const auto by_turns = [&](int64_t groups,
                            std::initializer_list<std::pair<int64_t, int64_t>> firsts_and_sizes) {
    for (int64_t group = 0; group < groups; ++group) {
      for (const auto& [first, size] : firsts_and_sizes) {
        moves.push_back({stored, first + group * size / groups, size / groups});
        stored += size / groups;
      }
    }
  };
  if (model.interleaved_qkv) {
    by_turns(own.kv_heads, {{0, queries}, {queries, keys}, {queries + keys, keys}});
  } else if (model.gated_attention) {
    by_turns(own.heads, {{0, queries}, {queries + 2 * keys, queries}});
    by_turns(1, {{queries, 2 * keys}});
  }
  return moves;
}

const AttentionSpec& AttentionOf(const StageList& list, int layer) {
  return std::get<AttentionSpec>(std::ranges::find(list.stages, layer, &StageSpec::layer)->kind);
}

void DeclareKeys(StageBuilder& b, int layer, AttentionSpec& spec) {
  const LayerConfig& own = b.model.layers[layer];
  const auto later = std::span(b.model.layers).subspan(layer + 1);
  const bool is_used_later = std::ranges::count(later, std::optional(own.kv_source.value_or(layer)),
                                                &LayerConfig::kv_source) > 0;
  if (own.kv_source) {
    const AttentionSpec& source = AttentionOf(b.list, *own.kv_source);
    spec.cache = source.cache;
    spec.shared = b.Read(source.shared);
    spec.is_last_sharer = !is_used_later;
    return;
  }
  const BufferSpec both{2 * own.kv_size()};
  spec.cache = b.Buffer(Lifetime::kPaged, {kPageTokens * both.cols});
  if (is_used_later) spec.shared = b.Write(both.cols, b.Buffer(Lifetime::kKept, both));
}

}  // namespace

BranchSpec DeclareAttention(StageBuilder& b, int layer, Port input, BufferId output_gradient) {
  const ModelConfig& model = b.model;
  const LayerConfig& own = model.layers[layer];
  const int64_t queries = own.query_size(), keys = own.kv_size();
  const int64_t gates = model.gated_attention ? queries : 0;
  StageSpec& stage = b.Begin(layer);
  stage.attention_width = queries;
  stage.window = own.window;
  AttentionSpec spec{.branch = b.BeginBranch(input, b.NormOf(Norm::kAttention)),
                     .qkv = b.LinearOf({Module::kQuery, Module::kKey, Module::kValue}),
                     .query_norm = b.NormOf(Norm::kQuery),
                     .key_norm = b.NormOf(Norm::kKey),
                     .sinks = b.ParameterOf(Parameter::kSinks),
                     .heads = own.heads,
                     .kv_heads = own.kv_heads,
                     .head_dim = own.head_dim,
                     .window = stage.window,
                     .scale = model.attention_scale,
                     .cap = model.attention_cap,
                     .query_rope = model.query_rope.value_or(own.rope),
                     .key_rope = own.rope,
                     .has_keys = !own.kv_source,
                     .has_values = !own.kv_source && !own.keys_are_values,
                     .has_gates = model.gated_attention,
                     .moves = MovesOf(model, own)};
  if (model.value_norm && spec.has_keys) {
    spec.value_norm = {.weight = {.cols = own.head_dim}, .epsilon = model.norm_epsilon};
  }
  const int64_t normed_keys = (spec.key_norm.present() + spec.value_norm.present()) * keys;
  spec.projected = b.Saved({spec.qkv.weight.rows});
  spec.grad_projected = b.Scratch({queries + 2 * keys + gates});
  spec.normed = b.Saved({model.qk_norm ? queries + normed_keys : 0});
  spec.attended = b.Saved({queries});
  spec.grad_attended = b.Scratch({queries});
  spec.log_sums = b.Saved({own.heads, DType::kF32});
  spec.gated = b.Scratch({gates});
  DeclareKeys(b, layer, spec);
  b.NarrowIfLast(queries, spec.branch);
  spec.output = b.LinearOf({Module::kOutput});
  b.EndBranch(b.NormOf(Norm::kAttentionOut), output_gradient, spec.branch);
  if (model.parallel) spec.branch.bypass = spec.branch.residual;
  b.End(spec);
  return spec.branch;
}

}  // namespace traind
