// Gives an export its tensors, from a checkpoint or from a tree in this program's memory.

#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "load/window_reader.h"
#include "tools/convert/array_producer.h"
#include "tools/convert/model_plan.h"

namespace shardkeep {

// Calls `use` with views that together cover `box` of the array with this number, and may go
// beyond.
using FetchBox = std::function<void(size_t array, const Box& box,
                                    const std::function<void(const ConstView&)>& use)>;

// The arrays of a tree in memory. Each of its leaves has one chunk, whose `file` is such a number.
struct ArraysInMemory {
  const Checkpoint* tree = nullptr;
  FetchBox fetch;
  std::map<size_t, ArraySource> staged;  // Those that are read from storage instead.
};

class ModelProducer final : public ArrayProducer {
 public:
  // Both outlive this.
  ModelProducer(const ModelPlan& plan, const ArraysInMemory& memory);

  // kMismatch if two leaves that make one tensor are not equal.
  void CheckTies();

  uint64_t window_bytes() const override { return window_bytes_; }
  void Fill(std::span<const LeafPart> parts) override;
  void Finish() override { reader_.Finish(); }

 private:
  void Read(std::span<const WindowPart> parts);
  void CheckTie(const TiedLeaf& tied, size_t tensor);

  const ModelPlan& plan_;
  const ArraysInMemory& memory_;
  uint64_t window_bytes_;
  WindowReader reader_;
};

}  // namespace shardkeep
