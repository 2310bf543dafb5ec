#include <algorithm>
#include <array>
#include <utility>

#include "array/cast.h"
#include "array/to_double.h"
#include "base/buffer.h"
#include "base/thread_pool.h"
#include "tools/convert/average.h"

namespace shardkeep {
namespace {

// The sums of a window take up to eight times as much, and so may one of its terms.
constexpr uint64_t kMeanWindowBytes = 16 * kMiB;
constexpr uint64_t kPausedChunks = 24;  // Over all terms.
// How many numbers one thread adds at a time: a whole number of the batches that are converted.
constexpr size_t kTaskDoubles = 128 * kDoublesBatch;

DType RealOf(DType dtype) { return ComponentsOf(dtype) == 2 ? PartOf(dtype) : dtype; }

// Sums have bits to spare, so the mean of equal values is that value, whatever its type.
bool NeedsLongSums(DType dtype) { return RealOf(dtype) == DType::kFloat64; }

// Consecutive real numbers of one part, which one thread adds. A complex element counts as two.
struct MeanTask {
  size_t part = 0;
  size_t first = 0;
  size_t count = 0;
  uint64_t sums_offset = 0;
};

// Adds the term `number` of a mean. After the last, it writes the result.
template <typename Sum>
void AddTerm(const Mean& mean, size_t number, const MeanTask& task, const std::byte* term,
             Sum* sums, std::byte* result) {
  const DType from = RealOf(mean.terms[number].source.leaf->array.zarr.dtype);
  const DType to = RealOf(mean.dtype);
  const Sum weight = mean.terms[number].weight;
  Sum total = 0;
  for (const Mean::Term& each : mean.terms) total += each.weight;
  std::array<double, kDoublesBatch> doubles;
  for (size_t done = 0; done < task.count; done += kDoublesBatch, sums += kDoublesBatch) {
    const size_t count = std::min(kDoublesBatch, task.count - done);
    ToDoubles(from, term + (task.first + done) * ItemSize(from), {doubles.data(), count});
    if (number == 0) std::fill_n(sums, count, -Sum{0});  // Only this leaves the sign of a zero.
    for (size_t i = 0; i < count; ++i) sums[i] += weight * doubles[i];
    if (number + 1 < mean.terms.size()) continue;
    for (size_t i = 0; i < count; ++i) doubles[i] = static_cast<double>(sums[i] / total);
    Cast(DType::kFloat64, std::as_bytes(std::span(doubles)).data(), to,
         result + (task.first + done) * ItemSize(to), count);
  }
}

class Averager final : public ArrayProducer {
 public:
  explicit Averager(std::vector<Mean> leaves) : leaves_(std::move(leaves)) {
    size_t terms = 0;
    for (const Mean& mean : leaves_) {
      terms = std::max(terms, mean.terms.size());
      if (!mean.terms.empty() && ItemSize(mean.dtype) == 1) window_bytes_ = kMeanWindowBytes / 2;
    }
    for (size_t i = 0; i < terms; ++i) {
      readers_.push_back(std::make_unique<WindowReader>(window_bytes_, kPausedChunks / terms));
    }
  }

  uint64_t window_bytes() const override { return window_bytes_; }

  void Fill(std::span<const LeafPart> parts) override {
    std::vector<WindowPart> copied;
    std::vector<LeafPart> averaged;
    std::vector<MeanTask> tasks;
    uint64_t sums_bytes = 0;
    for (const LeafPart& part : parts) {
      const Mean& mean = leaves_[part.leaf];
      if (mean.terms.empty()) {
        copied.push_back({mean.copied, part.into, mean.dtype});
        continue;
      }
      const size_t doubles = Volume(part.into.box.shape) * ComponentsOf(mean.dtype);
      const size_t sum_size = NeedsLongSums(mean.dtype) ? sizeof(long double) : sizeof(double);
      for (size_t first = 0; first < doubles; first += kTaskDoubles) {
        tasks.push_back(
            {averaged.size(), first, std::min(kTaskDoubles, doubles - first), sums_bytes});
        sums_bytes += RoundUp(tasks.back().count * sum_size, alignof(long double));
      }
      averaged.push_back(part);
    }
    copier_.Read(copied);
    std::byte* sums = sums_.Reserve(sums_bytes).data();
    for (size_t number = 0; number < readers_.size(); ++number) {
      const std::vector<WindowPart> terms = ReadTerms(averaged, number);
      ParallelFor(tasks.size(), ComputeThreads(), [&](size_t i, int /*worker*/) {
        const MeanTask& task = tasks[i];
        const Mean& mean = leaves_[averaged[task.part].leaf];
        const auto add = [&](auto* own_sums) {
          AddTerm(mean, number, task, terms[task.part].into.data, own_sums,
                  averaged[task.part].into.data);
        };
        NeedsLongSums(mean.dtype) ? add(reinterpret_cast<long double*>(sums + task.sums_offset))
                                  : add(reinterpret_cast<double*>(sums + task.sums_offset));
      });
    }
  }

  void Finish() override {
    copier_.Finish();
    for (const auto& reader : readers_) reader->Finish();
  }

 private:
  // Each in its own dtype.
  std::vector<WindowPart> ReadTerms(const std::vector<LeafPart>& parts, size_t number) {
    const auto item_size = [&](const LeafPart& part) {
      return ItemSize(leaves_[part.leaf].terms[number].source.leaf->array.zarr.dtype);
    };
    uint64_t bytes = 0;
    for (const LeafPart& part : parts) bytes += Volume(part.into.box.shape) * item_size(part);
    std::byte* next = term_.Reserve(bytes).data();
    std::vector<WindowPart> terms;
    for (const LeafPart& part : parts) {
      terms.push_back({leaves_[part.leaf].terms[number].source,
                       DenseView(part.into.box, next, item_size(part))});
      next += Volume(part.into.box.shape) * item_size(part);
    }
    readers_[number]->Read(terms);
    return terms;
  }

  std::vector<Mean> leaves_;
  uint64_t window_bytes_ = kMeanWindowBytes;
  WindowReader copier_{kMeanWindowBytes};
  std::vector<std::unique_ptr<WindowReader>> readers_;  // One for each term.
  Buffer sums_;
  Buffer term_;
};

}  // namespace

std::unique_ptr<ArrayProducer> MeanProducer(std::vector<Mean> leaves) {
  return std::make_unique<Averager>(std::move(leaves));
}

}  // namespace shardkeep
