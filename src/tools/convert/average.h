// `shardkeep average`: merges several checkpoints of one model into their mean. The command and the
// Python bindings call Average.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "load/window_reader.h"
#include "tools/convert/array_producer.h"
#include "tools/convert/convert.h"

namespace shardkeep {

struct AverageOptions : ConvertOptions {
  std::optional<uint64_t> last;  // If set, the one source is a run, and means so many newest steps.
  std::vector<double> weights;   // One for each checkpoint, or oldest step first. Empty for equal.
  std::vector<std::string> steps;  // In place of `last`, as for ChooseSteps.
};

// Writes the weighted mean of the floating and complex leaves of `sources`, as Convert would write
// one checkpoint. Sums are wider than their terms, and only the mean is rounded.
//
// All else comes from the newest source: the highest step if they are steps of one run, and
// otherwise the last to be saved. kMismatch names the leaves in which the sources' trees differ.
ConvertReport Average(const std::vector<Location>& sources, const Location& out,
                      const AverageOptions& options);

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
