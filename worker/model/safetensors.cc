#include "worker/model/safetensors.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"

namespace traind {
namespace {

// The file opens with its header's length, in little-endian order like the platform's.
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 16 * kMiB;
// Small enough to stay in the cache between the read and the conversion.
constexpr int64_t kConvertElements = 64 * kKiB;
constexpr int64_t kWriteElements = 4 * kMiB;

std::string_view StoredName(DType dtype) {
  constexpr std::string_view kNames[] = {"F32", "BF16", "F16", "I32"};
  return kNames[static_cast<int>(dtype)];
}

std::string ShapeText(const std::vector<int64_t>& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::optional<std::vector<int64_t>> ReadCounts(const Json* list) {
  if (list == nullptr || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& item : *list) {
    if (!item.is_number_integer() || item.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

bool ShapeFillsBytes(const StoredTensor& tensor) {
  int64_t bytes = SizeOf(*tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == tensor.bytes;
}

// The offset is still from the end of the header.
std::optional<StoredTensor> ParseEntry(const Json& entry) {
  const auto shape = ReadCounts(FindField(entry, "shape"));
  const auto range = ReadCounts(FindField(entry, "data_offsets"));
  if (!shape || !range || range->size() != 2 || range->back() < range->front()) return std::nullopt;
  StoredTensor tensor{.shape = *shape,
                      .dtype_name = JsonFields(entry).Text("dtype", ""),
                      .offset = range->front(),
                      .bytes = range->back() - range->front()};
  for (const DType dtype : {DType::kF32, DType::kBf16, DType::kF16}) {
    if (tensor.dtype_name == StoredName(dtype)) tensor.dtype = dtype;
  }
  if (tensor.dtype && !ShapeFillsBytes(tensor)) return std::nullopt;
  return tensor;
}

absl::Status CheckTiling(const std::map<std::string, StoredTensor>& tensors, int64_t data_bytes) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.offset, tensor.bytes);
  std::ranges::sort(ranges);
  int64_t end = 0;
  for (const auto& [offset, bytes] : ranges) {
    if (offset != end) return BadInput("its tensors overlap or leave a gap");
    end += bytes;
  }
  if (end == data_bytes) return absl::OkStatus();
  return BadInput(end > data_bytes ? "it is cut off: " : "", "it has ", data_bytes,
                  " bytes of tensors, and its header says ", end);
}

std::string MakeHeader(std::span<const TensorSpec> tensors, DType dtype) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorSpec& tensor : tensors) {
    const int64_t end = offset + tensor.elements() * SizeOf(dtype);
    header[tensor.name] = {
        {"dtype", StoredName(dtype)}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = CompactJson(header);
  text.resize(RoundUp(std::ssize(text), kLengthBytes), ' ');
  return text;
}

}  // namespace

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(File file, OpenModelFile(path));
  SafetensorsFile opened(std::move(file));
  const absl::Status status = opened.ReadHeader();
  if (absl::IsInvalidArgument(status)) {
    return BadInput(path.native(), " is damaged: ", status.message(),
                    "; delete it, and download or save it again");
  }
  RETURN_IF_ERROR(status);
  return opened;
}

absl::Status SafetensorsFile::ReadHeader() {
  ASSIGN_OR_RETURN(const int64_t size, file_.Size());
  int64_t length = 0;
  if (size >= kLengthBytes) RETURN_IF_ERROR(file_.ReadAt(0, &length, kLengthBytes));
  if (length <= 0 || length > std::min(kMaxHeaderBytes, size - kLengthBytes)) {
    return BadInput("it has no whole safetensors header of at most ", FormatBytes(kMaxHeaderBytes));
  }
  std::string text(length, '\0');
  RETURN_IF_ERROR(file_.ReadAt(kLengthBytes, text.data(), length));
  ASSIGN_OR_RETURN(const Json header, ParseJsonObject(text));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    std::optional<StoredTensor> tensor = ParseEntry(entry);
    if (!tensor) return BadInput("the shape and offsets of ", Quote(name), " do not agree");
    tensors_.emplace(name, *std::move(tensor));
  }
  RETURN_IF_ERROR(CheckTiling(tensors_, size - kLengthBytes - length));
  for (auto& [name, tensor] : tensors_) tensor.offset += kLengthBytes + length;
  return absl::OkStatus();
}

absl::Status SafetensorsFile::Require(const TensorSpec& spec) const {
  const auto found = tensors_.find(spec.name);
  if (found == tensors_.end()) return BadInput(path().native(), " lacks the tensor ", spec.name);
  const StoredTensor& tensor = found->second;
  if (!tensor.dtype) {
    return BadInput(path().native(), ": ", spec.name, " is stored as ", Quote(tensor.dtype_name),
                    "; use weights in F32, BF16 or F16");
  }
  if (tensor.shape != spec.shape) {
    return BadInput(path().native(), ": ", spec.name, " has the shape ", ShapeText(tensor.shape),
                    ", but the config implies ", ShapeText(spec.shape),
                    "; they belong to different models");
  }
  return absl::OkStatus();
}

absl::Status SafetensorsFile::Read(const std::string& name, int64_t first, int64_t count,
                                   DType dtype, void* out) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || !found->second.dtype) {
    return absl::NotFoundError(absl::StrCat(path().native(), " has no readable tensor ", name));
  }
  const StoredTensor& tensor = found->second;
  const int64_t width = SizeOf(*tensor.dtype);
  if (first < 0 || count < 0 || count > tensor.bytes / width - first) {
    return absl::OutOfRangeError(
        absl::StrCat("cannot read ", count, " from ", first, " of ", name));
  }
  const int64_t offset = tensor.offset + first * width;
  if (tensor.dtype == dtype) return file_.ReadAt(offset, out, count * width);

  const auto buffer = std::make_unique_for_overwrite<char[]>(kConvertElements * width);
  for (int64_t done = 0; done < count; done += kConvertElements) {
    const int64_t part = std::min(kConvertElements, count - done);
    RETURN_IF_ERROR(file_.ReadAt(offset + done * width, buffer.get(), part * width));
    ConvertElements(buffer.get(), *tensor.dtype, static_cast<char*>(out) + done * SizeOf(dtype),
                    dtype, part);
  }
  return absl::OkStatus();
}

absl::Status WriteSafetensors(const Path& path, std::span<const TensorSpec> tensors, DType dtype,
                              TensorSource& source) {
  const Path temporary = path.native() + ".tmp";
  ASSIGN_OR_RETURN(File file, File::Create(temporary));
  const absl::Cleanup remove_temporary = [&] { std::remove(temporary.c_str()); };
  const std::string header = MakeHeader(tensors, dtype);
  const int64_t length = std::ssize(header);
  RETURN_IF_ERROR(file.Append(&length, kLengthBytes));
  RETURN_IF_ERROR(file.Append(header));

  const auto buffer = std::make_unique_for_overwrite<char[]>(kWriteElements * SizeOf(dtype));
  for (const TensorSpec& tensor : tensors) {
    for (int64_t done = 0; done < tensor.elements(); done += kWriteElements) {
      const int64_t part = std::min(kWriteElements, tensor.elements() - done);
      RETURN_IF_ERROR(source.Read(tensor.name, done, part, dtype, buffer.get()));
      RETURN_IF_ERROR(file.Append(buffer.get(), part * SizeOf(dtype)));
    }
  }
  return file.PublishAs(path);
}

}  // namespace traind
