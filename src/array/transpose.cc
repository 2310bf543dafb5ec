#include "array/transpose.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/error.h"

namespace shardkeep {
namespace {

// What SSE2 and NEON have, and so every processor that we run on. Memory is the limit, not this.
constexpr size_t kVectorBytes = 16;
constexpr size_t kCacheLineBytes = 64;
// A block reads eight cache lines of each of its rows, and writes 256 elements of each of its
// columns. That is 128 KiB, for the L2 cache, and measured a third faster than a block for the L1.
constexpr size_t kBlockRowBytes = 8 * kCacheLineBytes;
constexpr size_t kBlockRows = 256;

template <typename T>
struct VectorOf {
  using Type [[gnu::vector_size(kVectorBytes)]] = T;
};

// The lanes of `a` and `b` by turns, from the lane `kFirst` of each.
template <size_t kFirst, typename Vector, size_t... kLanes>
Vector Interleaved(Vector a, Vector b, std::index_sequence<kLanes...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLanes / 2 + kLanes % 2 * sizeof...(kLanes))...);
}

// A square of one vector's width, in registers. Each round is a perfect shuffle of its elements.
template <typename T>
void TransposeSquare(const std::byte* from, const int64_t* from_rows, std::byte* to,
                     size_t to_stride) {
  constexpr size_t kLanes = kVectorBytes / sizeof(T);
  constexpr auto kEach = std::make_index_sequence<kLanes>();
  typename VectorOf<T>::Type rows[kLanes];  // NOLINT(modernize-avoid-c-arrays)
  typename VectorOf<T>::Type next[kLanes];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) std::memcpy(&rows[i], from + from_rows[i], kVectorBytes);
#pragma GCC unroll 4
  for (size_t round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = Interleaved<0>(rows[i], rows[i + kLanes / 2], kEach);
      next[2 * i + 1] = Interleaved<kLanes / 2>(rows[i], rows[i + kLanes / 2], kEach);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) std::memcpy(to + i * to_stride, &rows[i], kVectorBytes);
}

// Calls `body(start, size)` for stretches of at most `most` that cover `count`. The last is moved
// back over the one before if it would be shorter than `least`.
template <typename Body>
void ForEachStretch(size_t count, size_t most, size_t least, const Body& body) {
  for (size_t start = 0; start < count; start += most) {
    const size_t first = std::min(start, count - least);
    body(first, std::min(most, count - first));
  }
}

// Scattered short rows would each wait for their cache lines to be read first. Whole lines that are
// streamed past the cache do not, which doubles the speed.
void WriteRow(std::byte* to, const std::byte* from, size_t size) {
  size_t streamed_from = size;
  size_t streamed_to = size;
#ifdef __SSE2__
  const size_t lead = -reinterpret_cast<uintptr_t>(to) % kCacheLineBytes;
  if (size >= lead + kCacheLineBytes) {
    streamed_from = lead;
    streamed_to = size - (size - lead) % kCacheLineBytes;
  }
  for (size_t at = streamed_from; at < streamed_to; at += kVectorBytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
#endif
  if (streamed_from > 0) std::memcpy(to, from, streamed_from);
  if (streamed_to < size) std::memcpy(to + streamed_to, from + streamed_to, size - streamed_to);
}

// Weights have rows whose size is a power of two, so the lines of a column all fall into one set of
// the cache. Going through a dense block lets each line be read or written whole, once.
template <typename T>
void TransposeAs(const std::byte* from, std::span<const int64_t> from_rows, std::byte* to,
                 std::span<const int64_t> to_rows) {
  constexpr size_t kLanes = kVectorBytes / sizeof(T);
  constexpr size_t kColumns = kBlockRowBytes / sizeof(T);
  constexpr size_t kStride = kBlockRows * sizeof(T) + kCacheLineBytes;  // No power of two.
  alignas(kCacheLineBytes) std::array<std::byte, kColumns * kStride> block;
  ForEachStretch(to_rows.size(), kColumns, kLanes, [&](size_t left, size_t width) {
    ForEachStretch(from_rows.size(), kBlockRows, kLanes, [&](size_t top, size_t height) {
      ForEachStretch(height, kLanes, kLanes, [&](size_t i, size_t /*size*/) {
        ForEachStretch(width, kLanes, kLanes, [&](size_t j, size_t /*size*/) {
          TransposeSquare<T>(from + (left + j) * sizeof(T), &from_rows[top + i],
                             &block[j * kStride + i * sizeof(T)], kStride);
        });
      });
      for (size_t j = 0; j < width; ++j) {
        WriteRow(to + to_rows[left + j] + top * sizeof(T), &block[j * kStride], height * sizeof(T));
      }
    });
  });
#ifdef __SSE2__
  _mm_sfence();  // Or another thread might not see what was streamed.
#endif
}

}  // namespace

size_t MinTransposedExtent(size_t item_size) {
  return item_size < kVectorBytes && std::has_single_bit(item_size) ? kVectorBytes / item_size : 0;
}

void Transpose(const std::byte* from, std::span<const int64_t> from_rows, std::byte* to,
               std::span<const int64_t> to_rows, size_t item_size) {
  const size_t least = MinTransposedExtent(item_size);
  SK_CHECK(least > 0 && from_rows.size() >= least && to_rows.size() >= least);
  switch (item_size) {
    case 1:
      return TransposeAs<uint8_t>(from, from_rows, to, to_rows);
    case 2:
      return TransposeAs<uint16_t>(from, from_rows, to, to_rows);
    case 4:
      return TransposeAs<uint32_t>(from, from_rows, to, to_rows);
    default:
      return TransposeAs<uint64_t>(from, from_rows, to, to_rows);
  }
}

}  // namespace shardkeep
