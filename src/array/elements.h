// Reads and writes typed elements in raw bytes that may be unaligned, for the conversion loops in
// this folder.

#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

namespace shardkeep {

static_assert(std::endian::native == std::endian::little, "stored elements are used in place");

// Element `index` of packed elements at any alignment.
template <typename T>
T LoadElement(const std::byte* elements, size_t index = 0) {
  T value;
  std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void StoreElement(std::byte* elements, size_t index, T value) {
  std::memcpy(elements + index * sizeof(T), &value, sizeof(T));
}

// A loop that the compiler vectorises when `convert` has no branches.
template <typename From, typename To, typename Convert>
void MapElements(const std::byte* __restrict in, std::byte* __restrict out, size_t count,
                 Convert convert) {
  for (size_t i = 0; i < count; ++i) StoreElement<To>(out, i, convert(LoadElement<From>(in, i)));
}

}  // namespace shardkeep
