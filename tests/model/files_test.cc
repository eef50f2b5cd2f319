#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "model/adapters/peft_adapter.h"
#include "model/model_files.h"
#include "model/model_folder.h"
#include "model/weights/checkpoint.h"
#include "model/weights/model_writer.h"
#include "model/weights/safetensors.h"
#include "model/weights/weight_files.h"
#include "tests/support/testing.h"

namespace traind {
namespace {

namespace fs = std::filesystem;

constexpr char kConfig[] = R"({"model_type": "llama", "vocab_size": 11, "hidden_size": 8,
    "intermediate_size": 6, "num_hidden_layers": 2, "num_attention_heads": 2})";

// Small whole numbers, which every dtype holds exactly, that differ between tensors.
class PatternSource : public TensorSource {
 public:
  static float ValueOf(const std::string& name, int64_t index) {
    return (std::hash<std::string>()(name) + index) % 251;
  }
  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    std::vector<float> values;
    for (int64_t i = 0; i < count; ++i) values.push_back(ValueOf(name, first + i));
    ConvertElements(values.data(), DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }
  int64_t bytes_read() const override { return 0; }
};

class ModelFiles : public testing::Test {
 protected:
  ModelFiles() { EXPECT_OK(WriteFile(folder_ / kConfigFile, kConfig)); }

  void Store(const std::vector<TensorSpec>& tensors) {
    ASSERT_OK(WriteSafetensors(weights_, tensors, DType::kBf16, source_));
  }
  absl::Status Open() { return OpenModel(folder_.path(), {}).status(); }

  TempFolder folder_;
  const Path weights_ = folder_ / kWeightsFile;
  ModelConfig config_ = Must(ParseModelConfig(kConfig));
  PatternSource source_;
};

TEST_F(ModelFiles, AModelInManyFilesReadsBackAsItWasWritten) {
  ASSERT_OK(WriteModel(folder_ / "out", folder_.path(), config_, DType::kF16, source_, 400));
  EXPECT_GT(Must(ListShards(folder_ / "out" / kWeightsIndexFile)).size(), 3);
  EXPECT_EQ(Must(OpenModel(folder_ / "out", {})).config.stored_dtype, DType::kF16);
  const auto checkpoint = Must(OpenCheckpoint(folder_ / "out", config_));
  EXPECT_EQ(checkpoint->bytes_read(), 0);
  for (const TensorSpec& tensor : ListTensors(config_)) {
    std::vector<float> values(tensor.elements());
    ASSERT_OK(checkpoint->Read(tensor.name, 0, tensor.elements(), DType::kF32, values.data()));
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(values[i], source_.ValueOf(tensor.name, i));
  }
  EXPECT_EQ(checkpoint->bytes_read(), 2 * CountParameters(config_));
}

TEST_F(ModelFiles, AReadThatSpansChunksIsWholeAndOnePastTheEndFails) {
  constexpr int64_t kCount = 200'003;
  Store({{"long", {kCount}}});
  const Weight weight =
      Must(OpenWeightFile(weights_, std::make_shared<std::atomic<int64_t>>())).at("long");
  std::vector<float> values(kCount - 7);
  ASSERT_OK(weight.read(7, kCount - 7, DType::kF32, values.data()));
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], source_.ValueOf("long", 7 + i));
  EXPECT_TRUE(absl::IsOutOfRange(weight.read(8, kCount - 7, DType::kF32, values.data())));
}

TEST_F(ModelFiles, MissingShardsAreListed) {
  ASSERT_OK(WriteModel(folder_.path(), folder_.path(), config_, DType::kF32, source_, 1000));
  const auto shards = Must(ListShards(folder_ / kWeightsIndexFile));
  fs::remove(folder_ / shards[0]);
  fs::remove(folder_ / shards[2]);
  EXPECT_THAT(Open(), IsBadInput(shards[0] + ", " + shards[2]));
}

TEST_F(ModelFiles, AnIndexIsFollowedWhateverLiesBesideIt) {
  ASSERT_OK(WriteModel(folder_.path(), folder_.path(), config_, DType::kF32, source_, 1000));
  for (const char* name :
       {"consolidated.safetensors", "pytorch_model.bin", "consolidated.00.pth"}) {
    ASSERT_OK(WriteFile(folder_ / name, "never read"));
  }
  ASSERT_OK(WriteFile(folder_ / kParamsFile, "never read"));
  EXPECT_OK(Open());
}

TEST_F(ModelFiles, AnIndexMayNameAsManyTensorsAsALargeMixtureHas) {
  std::string index = R"({"weight_map": {"first": "a.safetensors")";
  for (int i = 0; i < 40'000; ++i) absl::StrAppend(&index, ",\"", i, R"(": "b.safetensors")");
  ASSERT_OK(WriteFile(folder_ / kWeightsIndexFile, index + "}}"));
  EXPECT_EQ(Must(ListShards(folder_ / kWeightsIndexFile)).size(), 2);
}

TEST_F(ModelFiles, ASnapshotOfLinksIsFollowed) {
  Store(ListTensors(config_));
  ASSERT_OK(CreateFolders(folder_ / "snapshot"));
  for (const char* name : {kConfigFile, kWeightsFile}) {
    fs::create_symlink(Path("..") / name, folder_ / "snapshot" / name);
  }
  EXPECT_OK(OpenModel(folder_ / "snapshot", {}));
}

TEST_F(ModelFiles, ATiedModelHasOneEmbeddingWhicheverNameItIsStoredUnder) {
  config_.tied = true;
  std::vector<TensorSpec> tensors = ListTensors(config_);
  for (const std::string& stored : {EmbeddingName(config_), std::string("lm_head.weight")}) {
    tensors[0].name = stored;
    Store(tensors);
    float value = 0;
    ASSERT_OK(Must(OpenCheckpoint(folder_.path(), config_))
                  ->Read(EmbeddingName(config_), 5, 1, DType::kF32, &value));
    EXPECT_EQ(value, source_.ValueOf(stored, 5));
  }
  tensors.erase(tensors.begin());
  Store(tensors);
  EXPECT_THAT(OpenCheckpoint(folder_.path(), config_),
              IsBadInput("missing tensors: model.embed_tokens.weight"));
}

TEST_F(ModelFiles, AnIndexCannotNameAFileElsewhere) {
  ASSERT_OK(WriteFile(folder_ / kWeightsIndexFile, R"({"weight_map": {"a": "../b.safetensors"}})"));
  EXPECT_THAT(Open(), IsBadInput("no file beside it"));
}

TEST_F(ModelFiles, MissingUnknownAndMisshapenTensorsAreNamed) {
  std::vector<TensorSpec> tensors = ListTensors(config_);
  tensors.push_back({"model.layers.0.self_attn.rotary_emb.inv_freq", {2}});
  Store(tensors);
  EXPECT_OK(Open());
  tensors.back().name = "score.weight";
  Store(tensors);
  EXPECT_THAT(Open(), IsBadInput(R"(unknown tensors: "score.weight")"));
  tensors.resize(tensors.size() - 2);
  Store(tensors);
  EXPECT_THAT(Open(), IsBadInput("missing tensors: lm_head.weight"));
  tensors[0].shape = {12, 8};
  Store(tensors);
  EXPECT_THAT(Open(), IsBadInput("has the shape [12, 8], but the config implies [11, 8]"));
}

TEST_F(ModelFiles, AHeadThatIsNotTheEmbeddingIsNeverSilentlyTied) {
  Store(ListTensors(config_));
  config_.tied = true;
  EXPECT_THAT(OpenCheckpoint(folder_.path(), config_), IsBadInput("differs from the embedding"));
}

TEST_F(ModelFiles, ABrokenFileIsNamedWithItsCure) {
  Store(ListTensors(config_));
  fs::resize_file(weights_, fs::file_size(weights_) - 1);
  EXPECT_THAT(Open(), IsBadInput("model.safetensors is damaged: it is cut off"));
  ASSERT_OK(WriteFile(weights_, "version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_THAT(Open(), IsBadInput("git lfs pull"));
  fs::remove(weights_);
  fs::create_symlink("../blobs/gone", weights_);
  EXPECT_THAT(Open(), IsBadInput("model.safetensors is a link to a missing file"));
}

TEST_F(ModelFiles, OtherFormatsAreRefusedByName) {
  ASSERT_OK(WriteFile(folder_ / "consolidated.safetensors", ""));
  EXPECT_THAT(Open(), IsBadInput("it has neither model.safetensors"));
  fs::remove(folder_ / kConfigFile);
  ASSERT_OK(WriteFile(folder_ / "model.Q4_K_M.gguf", ""));
  EXPECT_THAT(Open(), IsBadInput("GGUF"));
  ASSERT_OK(WriteFile(folder_ / kAdapterConfigFile, "{}"));
  EXPECT_THAT(Open(), IsBadInput("only an adapter"));
}

TEST(HubIds, AreAnOwnerAndANameAndNothingElse) {
  EXPECT_TRUE(IsHubId("Qwen/Qwen2.5-0.5B_x"));
  for (const char* source : {"name", "a/b/c", "../b", "a/..", "/b", "a/", "a--b/c", "a/b?c"}) {
    EXPECT_FALSE(IsHubId(source)) << source;
  }
}

// As many as an adapter has that holds Qwen3-30B-A3B's experts one by one.
TEST_F(ModelFiles, OneFileMayHoldTensOfThousandsOfTensors) {
  constexpr int kTensors = 48 * 128 * 6;
  std::string header;
  for (int i = 0; i < kTensors; ++i) {
    absl::StrAppend(&header, i == 0 ? "{\"" : ",\"", i,
                    R"(":{"dtype":"F32","shape":[1],"data_offsets":[)", 4 * i, ",", 4 * i + 4,
                    "]}");
  }
  header += "}";
  const uint64_t length = header.size();
  const std::string_view prefix(reinterpret_cast<const char*>(&length), sizeof(length));
  const Path path = folder_ / "many.safetensors";
  ASSERT_OK(WriteFile(path, absl::StrCat(prefix, header, std::string(4 * kTensors, '\0'))));
  EXPECT_EQ(Must(OpenWeightFile(path, std::make_shared<std::atomic<int64_t>>())).size(), kTensors);
}

class Adapter : public ModelFiles {
 protected:
  Adapter() {
    std::iota(values_.begin(), values_.end(), 1);
    EXPECT_OK(WriteAdapter(folder_.path(), config_, lora_, {"owner/base"}, values_));
  }

  LoraConfig lora_{
      .r = 3,
      .alpha = 4.5,
      .dropout = 0.25,
      .targets = Must(ResolveTargets(config_, {"k_proj", "1.mlp.up_proj", "lm_head"}))};
  std::vector<float> values_ = std::vector<float>(LayOutAdapters(config_, lora_).elements);
};

TEST_F(Adapter, ReadsBackAsItWasWritten) {
  const LoraConfig read = Must(ReadAdapterConfig(folder_.path(), config_));
  EXPECT_EQ(std::tie(read.r, read.alpha, read.dropout, read.targets),
            std::tie(lora_.r, lora_.alpha, lora_.dropout, lora_.targets));
  std::vector<float> values(values_.size());
  ASSERT_OK(ReadAdapterValues(folder_.path(), config_, read, values));
  EXPECT_EQ(values, values_);
}

TEST_F(Adapter, DorasMagnitudesReadBackAndMustBeWhereItsConfigSays) {
  const std::string plain = Must(ReadFile(folder_ / kAdapterWeightsFile));
  const std::string plain_config = Must(ReadFile(folder_ / kAdapterConfigFile));
  lora_.use_dora = true;
  std::vector<float> values(LayOutAdapters(config_, lora_).elements), read(values.size());
  std::iota(values.begin(), values.end(), 1);
  ASSERT_OK(WriteAdapter(folder_.path(), config_, lora_, {}, values));
  ASSERT_OK(ReadAdapterValues(folder_.path(), config_,
                              Must(ReadAdapterConfig(folder_.path(), config_)), read));
  EXPECT_EQ(read, values);

  const std::string dora_config = Must(ReadFile(folder_ / kAdapterConfigFile));
  ASSERT_OK(WriteFile(folder_ / kAdapterConfigFile, plain_config));
  EXPECT_THAT(ReadAdapterConfig(folder_.path(), config_), IsBadInput("unknown tensor"));
  ASSERT_OK(WriteFile(folder_ / kAdapterConfigFile, dora_config));
  ASSERT_OK(WriteFile(folder_ / kAdapterWeightsFile, plain));
  EXPECT_THAT(ReadAdapterConfig(folder_.path(), config_),
              IsBadInput("k_proj.lora_magnitude_vector"));
}

TEST_F(Adapter, OptionsThatChangeTheArithmeticAreRefusedByName) {
  const std::string plain = Must(ReadFile(folder_ / kAdapterConfigFile));
  const std::pair<std::string, std::string> options[] = {{"use_qalora", "true"},
                                                         {"rank_pattern", "[2]"},
                                                         {"bias", R"("all")"},
                                                         {"modules_to_save", R"(["norm"])"},
                                                         {"init_lora_weights", R"("pissa")"},
                                                         {"peft_type", R"("IA3")"}};
  for (const auto& [key, value] : options) {
    const std::string ending = absl::StrCat(", \"", key, "\": ", value, "}");
    ASSERT_OK(
        WriteFile(folder_ / kAdapterConfigFile, absl::StrReplaceAll(plain, {{"\n}", ending}})));
    EXPECT_THAT(ReadAdapterConfig(folder_.path(), config_), IsBadInput(key + " is "));
  }
}

TEST_F(Adapter, AnyRanksOfTheirOwnReadBack) {
  std::mt19937 random(3);
  for (const char* keys : {R"("model_type": "mixtral", "num_local_experts": 3)",
                           R"("model_type": "qwen3_5_moe_text", "num_experts": 9)"}) {
    const ModelConfig model = Must(ParseModelConfig(absl::StrReplaceAll(
        kConfig,
        {{R"("model_type": "llama")", absl::StrCat(keys, R"(, "num_key_value_heads": 1)")}})));
    for (int round = 0; round < 10; ++round) {
      LoraConfig lora{.r = 2, .alpha = 3, .targets = ListModules(model)};
      std::erase_if(lora.targets, [&](ModuleId) { return random() % 4 == 0; });
      for (const ModuleId id : lora.targets) {
        const ModuleRank rank{.r = static_cast<int64_t>(1 + random() % 3),
                              .alpha = random() % 2 == 0 ? 3 : 0.7};
        if (rank != ModuleRank{2, 3}) lora.own_ranks[id] = rank;
      }
      const std::vector<float> values(LayOutAdapters(model, lora).elements);
      ASSERT_OK(WriteAdapter(folder_.path(), model, lora, {}, values));
      const LoraConfig read = Must(ReadAdapterConfig(folder_.path(), model));
      ASSERT_EQ(std::tie(read.targets, read.own_ranks), std::tie(lora.targets, lora.own_ranks));
    }
  }
}

TEST_F(Adapter, ABadPatternIsNamed) {
  const std::string plain = Must(ReadFile(folder_ / kAdapterConfigFile));
  for (const auto& [option, said] :
       {std::pair{R"("rank_pattern": {"k_proj": 0})", R"(gives "k_proj" 0)"},
        {R"("rank_pattern": {"k_proj": 2.5})", "a whole number"},
        {R"("alpha_pattern": {"k_proj": "2"})", "a positive number"},
        {R"("alpha_pattern": {"(?!q)k_proj": 2})", "write the modules' paths"},
        {R"("rank_pattern": {"k_.*": 2})", "the config implies [2, 8]"}}) {
    const std::string ending = absl::StrCat(", ", option, "}");
    ASSERT_OK(
        WriteFile(folder_ / kAdapterConfigFile, absl::StrReplaceAll(plain, {{"\n}", ending}})));
    EXPECT_THAT(ReadAdapterConfig(folder_.path(), config_), IsBadInput(said));
  }
}

TEST_F(Adapter, AnUnknownOptionIsRefusedUnlessItIsOff) {
  const std::string plain = Must(ReadFile(folder_ / kAdapterConfigFile));
  const auto read_with = [&](const std::string& value) {
    const std::string ending = absl::StrCat(", \"use_novelty\": ", value, "}");
    EXPECT_OK(
        WriteFile(folder_ / kAdapterConfigFile, absl::StrReplaceAll(plain, {{"\n}", ending}})));
    return ReadAdapterConfig(folder_.path(), config_).status();
  };
  for (const char* off : {"null", "false", "{}", "[]"}) EXPECT_OK(read_with(off));
  for (const char* on : {"true", "2", R"("fast")", R"({"k": 1})"}) {
    EXPECT_THAT(read_with(on), IsBadInput(R"(unknown option "use_novelty")"));
  }
}

TEST_F(Adapter, OneForAnotherModelIsRefused) {
  config_.layers.back().intermediate_size = 7;
  EXPECT_THAT(ReadAdapterConfig(folder_.path(), config_), IsBadInput("different models"));
}

TEST_F(Adapter, AValueThatIsNotFiniteIsNamed) {
  values_.back() = INFINITY;
  ASSERT_OK(WriteAdapter(folder_.path(), config_, lora_, {}, values_));
  EXPECT_THAT(ReadAdapterValues(folder_.path(), config_, lora_, values_),
              IsBadInput("lm_head.lora_B.weight has values that are not finite"));
}

}  // namespace
}  // namespace traind
