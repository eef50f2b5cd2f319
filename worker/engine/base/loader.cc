#include "worker/engine/base/loader.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "worker/engine/parallel/host_messages.h"

namespace traind::engine {
namespace {

constexpr int64_t kChunkBytes = 4 * kMiB;

// A bounded piece of one tensor.
struct Chunk {
  int unit;
  const PlacedTensor* tensor;
  // Within the unit.
  Extent bytes;
};

std::vector<Chunk> ListChunks(const BaseLayout& layout) {
  std::vector<Chunk> chunks;
  for (int unit = 0; unit < std::ssize(layout.units()); ++unit) {
    for (const PlacedTensor& tensor : layout.units()[unit].tensors) {
      const int64_t size = tensor.elements * SizeOf(layout.dtype());
      for (int64_t done = 0; done < size; done += kChunkBytes) {
        chunks.push_back(
            {unit, &tensor, {tensor.offset + done, std::min(kChunkBytes, size - done)}});
      }
    }
  }
  return chunks;
}

absl::Status AccountFor(const ModelConfig& model, std::span<const Chunk> chunks, DType dtype) {
  std::map<std::string, int64_t> bytes;
  for (const Chunk& chunk : chunks) bytes[chunk.tensor->name] += chunk.bytes.size;
  for (const TensorSpec& tensor : ListTensors(model)) {
    if (bytes[tensor.name] != tensor.elements() * SizeOf(dtype)) {
      return absl::DataLossError(absl::StrCat(tensor.name, " has no place in the ranks' memory"));
    }
  }
  return absl::OkStatus();
}

// In independent lanes, which the compiler can vectorise.
double SumOfSquares(const char* data, DType dtype, int64_t count) {
  constexpr int64_t kRun = 2048, kLanes = 16;
  double sum = 0;
  for (int64_t done = 0; done < count; done += kRun) {
    float values[kRun] = {}, lanes[kLanes] = {};
    ConvertElements(data + done * SizeOf(dtype), dtype, values, DType::kF32,
                    std::min(kRun, count - done));
    for (int64_t i = 0; i < kRun; i += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane)
        lanes[lane] += values[i + lane] * values[i + lane];
    }
    for (const float lane : lanes) sum += lane;
  }
  return sum;
}

class Loader {
 public:
  Loader(Base& base, Device& device, Collectives& ranks)
      : base_(base),
        device_(device),
        ranks_(ranks),
        dtype_(base.layout().dtype()),
        chunks_(ListChunks(base.layout())),
        checksums_(chunks_.size() * ranks.size()),
        squares_(chunks_.size()),
        host_(kChunkBytes),
        staging_(device.Allocate(base.sharded() && ranks.rank() == 0 ? kChunkBytes : 0)) {}

  const std::vector<Chunk>& chunks() const { return chunks_; }

  absl::Status Read(size_t index, TensorSource& source) {
    const Chunk& chunk = chunks_[index];
    const int64_t first = (chunk.bytes.offset - chunk.tensor->offset) / SizeOf(dtype_);
    const int64_t count = chunk.bytes.size / SizeOf(dtype_);
    // All ones is not a number, so whatever the source leaves unset shows.
    std::fill_n(host_.begin(), chunk.bytes.size, '\xff');
    RETURN_IF_ERROR(source.Read(chunk.tensor->name, chunk.tensor->first_element + first, count,
                                dtype_, host_.data()));
    squares_[index] = SumOfSquares(host_.data(), dtype_, count);
    if (!std::isfinite(squares_[index])) {
      return absl::DataLossError(
          absl::StrCat(chunk.tensor->name,
                       " was not loaded, or is not finite in the checkpoint: fetch it again"));
    }
    uint64_t* checksum = &checksums_[index * ranks_.size()];
    for (const Extent& part : PartsOf(chunk)) {
      *checksum++ = XXH3_64bits(host_.data() + part.offset, part.size);
    }
    device_.Upload(host_.data(), base_.sharded() ? staging_.get() : Home(chunk), chunk.bytes.size);
    return absl::OkStatus();
  }

  absl::Status Send(const Chunk& chunk) {
    return base_.sharded() ? ranks_.Scatter(staging_.get(), PartsOf(chunk), Home(chunk))
                           : ranks_.Broadcast(Home(chunk), chunk.bytes.size);
  }

  absl::StatusOr<TensorNorms> Verify() {
    RETURN_IF_ERROR(ShareFromFirst(device_, ranks_, std::as_writable_bytes(std::span(checksums_))));
    RETURN_IF_ERROR(ShareFromFirst(device_, ranks_, std::as_writable_bytes(std::span(squares_))));
    TensorNorms norms;
    for (size_t index = 0; index < chunks_.size(); ++index) {
      const Chunk& chunk = chunks_[index];
      const int64_t size = PartsOf(chunk)[ranks_.rank()].size;
      if (size > 0) device_.Download(Home(chunk), host_.data(), size);
      if (XXH3_64bits(host_.data(), size) != checksums_[index * ranks_.size() + ranks_.rank()]) {
        return absl::DataLossError(absl::StrCat(chunk.tensor->name, " did not arrive on rank ",
                                                ranks_.rank(),
                                                " as it was read: its checksum differs"));
      }
      norms[chunk.tensor->name] += squares_[index];
    }
    for (auto& [name, norm] : norms) norm = std::sqrt(norm);
    return norms;
  }

 private:
  // Each rank's part, from the chunk's start.
  std::vector<Extent> PartsOf(const Chunk& chunk) const {
    const auto within = [&](int64_t byte) {
      return std::clamp<int64_t>(byte - chunk.bytes.offset, 0, chunk.bytes.size);
    };
    std::vector<Extent> parts;
    for (const Extent& held : base_.PartsOf(chunk.unit)) {
      parts.push_back({within(held.offset), within(held.end()) - within(held.offset)});
    }
    return parts;
  }

  // Where this rank's part belongs.
  char* Home(const Chunk& chunk) const {
    const Extent held = base_.PartsOf(chunk.unit)[ranks_.rank()];
    return base_.Resident(chunk.unit) +
           std::clamp<int64_t>(chunk.bytes.offset - held.offset, 0, held.size);
  }

  Base& base_;
  Device& device_;
  Collectives& ranks_;
  DType dtype_;
  std::vector<Chunk> chunks_;
  // For each chunk, one for each rank.
  std::vector<uint64_t> checksums_;
  std::vector<double> squares_;
  std::vector<char> host_;
  Buffer staging_;
};

}  // namespace

absl::StatusOr<TensorNorms> LoadBase(const ModelConfig& model, TensorSource* source, Base& base,
                                     Device& device, Collectives& ranks,
                                     const std::function<void(int64_t, int64_t)>& progress) {
  Loader loader(base, device, ranks);
  RETURN_IF_ERROR(AccountFor(model, loader.chunks(), base.layout().dtype()));
  const int64_t total = CountParameters(model) * SizeOf(base.layout().dtype());
  int64_t done = 0;
  for (size_t index = 0; index < loader.chunks().size(); ++index) {
    if (ranks.rank() == 0) RETURN_IF_ERROR(loader.Read(index, *source));
    RETURN_IF_ERROR(loader.Send(loader.chunks()[index]));
    progress(done += loader.chunks()[index].bytes.size, total);
  }
  return loader.Verify();
}

}  // namespace traind::engine
