// The arithmetic of `shardkeep average`. Average describes each leaf of the result as a Mean, and
// passes the producer to WriteOutput, which asks it for the values as it writes them.

#pragma once

#include <memory>
#include <vector>

#include "load/window_reader.h"
#include "tools/convert/array_producer.h"

namespace shardkeep {

// Where one leaf of an average comes from.
struct Mean {
  struct Term {
    ArraySource source;  // Floating or complex, as `dtype` is, and of the leaf's shape.
    double weight = 1;
  };

  DType dtype = DType::kFloat32;
  std::vector<Term> terms;  // As many as for any other leaf, or none.
  ArraySource copied;       // For a leaf with no terms.
};

// Its memory does not grow with the number of terms: it reads and adds them one after another.
std::unique_ptr<ArrayProducer> MeanProducer(std::vector<Mean> leaves);

}  // namespace shardkeep
