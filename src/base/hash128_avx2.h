// The AVX2 build of the content hash. Only HashOf calls it, after checking the processor.

#pragma once

#include <cstddef>
#include <cstdint>

namespace shardkeep {

// HashOf, for a processor that has AVX2. Its file is compiled for one, and so uses no inline
// function that the linker could give to the rest of the program.
void HashWithAvx2(const void* data, size_t size, uint64_t& low, uint64_t& high);

}  // namespace shardkeep
