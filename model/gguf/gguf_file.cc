#include "model/gguf/gguf_file.h"

#include <ggml.h>
#include <gguf.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/functional/overload.h"
#include "common/status_macros.h"

namespace traind {
namespace {

using GgufContext = std::unique_ptr<gguf_context, decltype(&gguf_free)>;

ggml_type GgmlTypeOf(GgufType type) {
  constexpr ggml_type kTypes[] = {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0};
  return kTypes[static_cast<int>(type)];
}

// llama.h's llama_ftype.
uint32_t FileTypeOf(GgufType type) {
  constexpr uint32_t kFileTypes[] = {0, 1, 32, 7};
  return kFileTypes[static_cast<int>(type)];
}

int64_t BytesOf(GgufType type, int64_t elements) {
  return static_cast<int64_t>(ggml_row_size(GgmlTypeOf(type), elements));
}

std::string Encode(GgufType type, std::span<const float> values) {
  std::string bytes(BytesOf(type, std::ssize(values)), '\0');
  ggml_quantize_chunk(GgmlTypeOf(type), values.data(), bytes.data(), 0, 1, std::ssize(values),
                      nullptr);
  return bytes;
}

void Decode(GgufType type, const std::string& bytes, std::span<float> values) {
  if (type == GgufType::kF32) {
    std::memcpy(values.data(), bytes.data(), bytes.size());
  } else {
    ggml_get_type_traits(GgmlTypeOf(type))
        ->to_float(bytes.data(), values.data(), std::ssize(values));
  }
}

void SetKey(gguf_context* context, const char* key, const GgufMetadata::Value& value) {
  const auto set_list = [&](gguf_type type, const auto& list) {
    gguf_set_arr_data(context, key, type, list.data(), list.size());
  };
  std::visit(
      absl::Overload{[&](bool flag) { gguf_set_val_bool(context, key, flag); },
                     [&](uint32_t count) { gguf_set_val_u32(context, key, count); },
                     [&](float number) { gguf_set_val_f32(context, key, number); },
                     [&](const std::string& text) { gguf_set_val_str(context, key, text.c_str()); },
                     [&](const std::vector<bool>& flags) {
                       set_list(GGUF_TYPE_BOOL, std::vector<int8_t>(flags.begin(), flags.end()));
                     },
                     [&](const std::vector<int32_t>& list) { set_list(GGUF_TYPE_INT32, list); },
                     [&](const std::vector<float>& list) { set_list(GGUF_TYPE_FLOAT32, list); },
                     [&](const std::vector<std::string>& texts) {
                       std::vector<const char*> list;
                       for (const std::string& text : texts) list.push_back(text.c_str());
                       gguf_set_arr_str(context, key, list.data(), list.size());
                     }},
      value);
}

// All that comes before the first tensor's values.
std::string HeaderOf(GgufMetadata metadata, std::span<const GgufTensor> tensors, GgufType type) {
  metadata.Set("general.file_type", FileTypeOf(type));
  metadata.Set("general.quantization_version", uint32_t{GGML_QNT_VERSION});
  const GgufContext context(gguf_init_empty(), gguf_free);
  for (const auto& [key, value] : metadata.entries()) SetKey(context.get(), key.c_str(), value);
  const std::unique_ptr<ggml_context, decltype(&ggml_free)> shapes(
      ggml_init({.mem_size = tensors.size() * ggml_tensor_overhead(), .no_alloc = true}),
      ggml_free);
  for (const GgufTensor& tensor : tensors) {
    const ggml_type own = GgmlTypeOf(tensor.TypeIn(type));
    ggml_tensor* shape =
        tensor.width == 1 && !tensor.is_weight_matrix
            ? ggml_new_tensor_1d(shapes.get(), own, tensor.rows)
            : ggml_new_tensor_3d(shapes.get(), own, tensor.width, tensor.rows, tensor.stacked);
    gguf_add_tensor(context.get(), ggml_set_name(shape, tensor.name.c_str()));
  }
  std::string header(gguf_get_meta_size(context.get()), '\0');
  gguf_get_meta_data(context.get(), header.data());
  return header;
}

absl::Status AppendTensor(const GgufTensor& tensor, GgufType type, WeightReader read, File& file) {
  std::vector<float> values;
  for (int64_t row = 0; row < tensor.all_rows(); row += tensor.RowsInChunk()) {
    values.resize(std::min(tensor.RowsInChunk(), tensor.all_rows() - row) * tensor.width);
    RETURN_IF_ERROR(tensor.Read(read, row, values));
    RETURN_IF_ERROR(file.Append(Encode(type, values)));
  }
  const int64_t bytes = BytesOf(type, tensor.all_rows() * tensor.width);
  return file.Append(std::string(GGML_PAD(bytes, GGUF_DEFAULT_ALIGNMENT) - bytes, '\0'));
}

}  // namespace

void RoundAsGguf(GgufType type, std::span<float> values) {
  if (type != GgufType::kF32) Decode(type, Encode(type, values), values);
}

absl::Status WriteGguf(const Path& path, GgufMetadata metadata, std::span<const GgufTensor> tensors,
                       GgufType type, WeightReader read) {
  ASSIGN_OR_RETURN(File file, File::Create(path.native() + ".partial"));
  RETURN_IF_ERROR(file.Append(HeaderOf(std::move(metadata), tensors, type)));
  for (const GgufTensor& tensor : tensors) {
    RETURN_IF_ERROR(AppendTensor(tensor, tensor.TypeIn(type), read, file));
  }
  return file.PublishAs(path);
}

absl::StatusOr<GgufReader> GgufReader::Open(const Path& path, std::span<const GgufTensor> tensors,
                                            GgufType type) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  GgufReader reader(std::move(file), type);
  const GgufContext owner(gguf_init_from_file(path.c_str(), {.no_alloc = true}), gguf_free);
  const gguf_context* context = owner.get();
  const auto fail = [&](std::string_view cause) {
    return absl::DataLossError(absl::StrCat(path.filename().native(), " ", cause));
  };
  if (context == nullptr) return fail("does not reopen");
  if (gguf_get_n_tensors(context) != std::ssize(tensors)) return fail("has other tensors");
  for (const GgufTensor& tensor : tensors) {
    const int64_t id = gguf_find_tensor(context, tensor.name.c_str());
    const GgufType own = tensor.TypeIn(type);
    if (id < 0 || gguf_get_tensor_type(context, id) != GgmlTypeOf(own) ||
        std::cmp_not_equal(gguf_get_tensor_size(context, id),
                           BytesOf(own, tensor.all_rows() * tensor.width))) {
      return fail("lacks " + tensor.name);
    }
    reader.offsets_[tensor.name] =
        static_cast<int64_t>(gguf_get_data_offset(context) + gguf_get_tensor_offset(context, id));
  }
  return reader;
}

absl::Status GgufReader::Read(const GgufTensor& tensor, int64_t first_row,
                              std::span<float> values) const {
  const GgufType type = tensor.TypeIn(type_);
  std::string bytes(BytesOf(type, std::ssize(values)), '\0');
  RETURN_IF_ERROR(file_.ReadAt(offsets_.at(tensor.name) + BytesOf(type, first_row * tensor.width),
                               bytes.data(), std::ssize(bytes)));
  Decode(type, bytes, values);
  return absl::OkStatus();
}

}  // namespace traind
