#ifndef TRAIND_ENGINE_CUDA_KERNELS_PACK_H_
#define TRAIND_ENGINE_CUDA_KERNELS_PACK_H_

#include <cuda_bf16.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <stdexcept>

#include "engine/cuda/kernels/thread.h"
#include "engine/ops/matrix.h"

// Kernels move N elements at a time: kWide where every row allows 16-byte accesses, and
// otherwise 1.
namespace traind::engine::kernels {

inline constexpr int kWide = 8;
inline constexpr int kAccessBytes = 16;

template <typename T, int N>
struct Pack {
  T at[N];
};

// nvcc splits a plain assignment into narrow stores here, but never this one.
TRAIND_DEVICE void StoreWhole(uint4 bits, uint4* to) {
#ifdef __CUDA_ARCH__
  __stwb(to, bits);
#else
  *to = bits;
#endif
}

template <int N, typename T>
TRAIND_DEVICE Pack<float, N> Load(const T* from) {
  Pack<T, N> stored;
  if constexpr (N == 1) {
    stored.at[0] = *from;
  } else {
    TRAIND_UNROLL
    for (size_t i = 0; i < sizeof(stored) / kAccessBytes; ++i) {
      const uint4 bits = reinterpret_cast<const uint4*>(from)[i];
      memcpy(reinterpret_cast<char*>(&stored) + i * kAccessBytes, &bits, kAccessBytes);
    }
  }
  Pack<float, N> values;
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] = static_cast<float>(stored.at[i]);
  return values;
}

template <int N, typename T>
TRAIND_DEVICE void Store(const Pack<float, N>& values, T* to) {
  Pack<T, N> stored;
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) stored.at[i] = static_cast<T>(values.at[i]);
  if constexpr (N == 1) {
    *to = stored.at[0];
  } else {
    TRAIND_UNROLL
    for (size_t i = 0; i < sizeof(stored) / kAccessBytes; ++i) {
      uint4 bits;
      memcpy(&bits, reinterpret_cast<const char*>(&stored) + i * kAccessBytes, kAccessBytes);
      StoreWhole(bits, reinterpret_cast<uint4*>(to) + i);
    }
  }
}

// kWide elements from `col` on, N at a time, of a row that may end before they do. Those past its
// end read as zero.
template <int N, typename T>
TRAIND_DEVICE Pack<float, kWide> LoadWithin(const T* row, int col, int cols) {
  Pack<float, kWide> values{};
  if constexpr (N == kWide) {
    if (col < cols) values = Load<kWide>(row + col);
  } else {
    TRAIND_UNROLL
    for (int i = 0; i < kWide; ++i) {
      if (col + i < cols) values.at[i] = static_cast<float>(row[col + i]);
    }
  }
  return values;
}

template <int N, typename T>
TRAIND_DEVICE void StoreWithin(const Pack<float, kWide>& values, T* row, int col, int cols) {
  if constexpr (N == kWide) {
    if (col < cols) Store(values, row + col);
  } else {
    TRAIND_UNROLL
    for (int i = 0; i < kWide; ++i) {
      if (col + i < cols) row[col + i] = static_cast<T>(values.at[i]);
    }
  }
}

template <int N>
TRAIND_DEVICE Pack<float, N> Repeat(float value) {
  Pack<float, N> values;
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] = value;
  return values;
}

template <int N>
TRAIND_DEVICE void Add(const Pack<float, N>& values, Pack<float, N>& sums) {
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) sums.at[i] += values.at[i];
}

template <int N>
TRAIND_DEVICE Pack<float, N> Scaled(Pack<float, N> values, float factor) {
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) values.at[i] *= factor;
  return values;
}

template <int N>
TRAIND_DEVICE float Sum(const Pack<float, N>& values) {
  float sum = 0;
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) sum += values.at[i];
  return sum;
}

template <int N>
TRAIND_DEVICE float Dot(const Pack<float, N>& left, const Pack<float, N>& right) {
  float sum = 0;
  TRAIND_UNROLL
  for (int i = 0; i < N; ++i) sum += left.at[i] * right.at[i];
  return sum;
}

template <int N>
TRAIND_DEVICE float SumOfSquares(const Pack<float, N>& values) {
  return Dot(values, values);
}

template <typename T>
inline constexpr DType kDTypeOf = DType::kF32;
template <>
inline constexpr DType kDTypeOf<__nv_bfloat16> = DType::kBf16;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kI32;

// A Matrix, as a kernel sees it.
template <typename T>
class View {
 public:
  // Implicit, so that a kernel's arguments can be listed as they come.
  View(const Matrix& matrix)  // NOLINT(google-explicit-constructor)
      : data_(static_cast<T*>(matrix.data)), row_stride_(matrix.row_stride) {
    if (matrix.present() && (matrix.dtype != kDTypeOf<T> || matrix.col_stride != 1)) {
      throw std::logic_error("a CUDA kernel was given a matrix of the wrong dtype or layout");
    }
  }

  TRAIND_DEVICE bool present() const { return data_ != nullptr; }
  TRAIND_DEVICE T* at(int64_t row, int64_t col) const { return data_ + row * row_stride_ + col; }
  // Of a matrix with one row.
  TRAIND_DEVICE T& operator[](int64_t col) const { return data_[col]; }

 private:
  T* data_;
  int64_t row_stride_;
};

// A few frozen values, of either dtype: too few to be worth a kernel for each.
class FrozenRow {
 public:
  FrozenRow(const Matrix& row)  // NOLINT(google-explicit-constructor)
      : narrow_(row.dtype == DType::kBf16 ? row : Matrix{}),
        wide_(row.dtype == DType::kBf16 ? Matrix{} : row) {}

  // 1 where the row is left out.
  TRAIND_DEVICE float operator[](int64_t col) const {
    if (narrow_.present()) return static_cast<float>(narrow_[col]);
    return wide_.present() ? wide_[col] : 1;
  }

 private:
  View<__nv_bfloat16> narrow_;
  View<float> wide_;
};

// Whether each matrix that is present has rows of whole, aligned packs.
inline bool AllowWide(std::initializer_list<Matrix> matrices) {
  for (const Matrix& matrix : matrices) {
    if (!matrix.present()) continue;
    if (reinterpret_cast<uintptr_t>(matrix.data) % kAccessBytes != 0 || matrix.cols % kWide != 0 ||
        matrix.row_stride * SizeOf(matrix.dtype) % kAccessBytes != 0) {
      return false;
    }
  }
  return true;
}

// Calls `body.operator()<T>()` with the element type of `dtype`.
template <typename Body>
void WithType(DType dtype, const Body& body) {
  if (dtype == DType::kBf16) return body.template operator()<__nv_bfloat16>();
  body.template operator()<float>();
}

// Calls `body.operator()<T, N>()`, with the pack's size as well.
template <typename Body>
void WithPack(DType dtype, bool wide, const Body& body) {
  WithType(dtype, [&]<typename T>() {
    if (wide) return body.template operator()<T, kWide>();
    body.template operator()<T, 1>();
  });
}

// Calls `body(row, col)` for each pack of a matrix, on a thread of its own.
template <int N, typename Body>
struct EachPackKernel {
  int64_t rows;
  int64_t row_packs;
  Body body;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const int64_t row = thread.grid_index() / row_packs;
    if (row < rows) body(row, (thread.grid_index() - row * row_packs) * N);
  }
};

template <int N, typename Queue, typename Body>
void ForEachPack(const Queue& queue, int64_t rows, int64_t cols, const Body& body) {
  queue.Launch(BlocksFor(rows * (cols / N)), EachPackKernel<N, Body>{rows, cols / N, body});
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_PACK_H_
