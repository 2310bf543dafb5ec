// What `shardkeep show` prints about one array or a slice of it: counts, moments, a histogram and
// the first few values.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/progress.h"
#include "load/window_reader.h"

namespace shardkeep {

// Of a box of an array. Complex elements count by their magnitude.
struct Statistics {
  uint64_t count = 0;
  uint64_t zeros = 0;
  uint64_t nan = 0;
  uint64_t infinite = 0;

  // The rest is about the finite elements, and means nothing if there are none.
  double min = 0;
  double max = 0;
  double mean = 0;
  double deviation = 0;  // The population's standard deviation.
  // Bin i is from edges[i] up to edges[i + 1], which only the last bin includes.
  std::vector<double> edges;
  std::vector<uint64_t> bins;

  // The elements of the box's first corner, in C order.
  Dims corner_shape;
  std::vector<std::byte> corner;

  uint64_t finite() const { return count - nan - infinite; }
};

// Reads `box` twice, in bounded memory. The corner is the whole box if that has at most
// `corner_elements`, and otherwise a few rows and columns.
Statistics ComputeStatistics(const ArraySource& source, const Box& box, int64_t corner_elements,
                             const Progress& on_progress);

}  // namespace shardkeep
