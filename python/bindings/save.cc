#include "save/save.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "bindings.h"
#include "commit/pending.h"
#include "orbax_extras/extensions.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

// The memory of NumPy arrays, kept alive and in place for as long as this object lives.
class HeldSources {
 public:
  HeldSources() = default;
  HeldSources(const HeldSources&) = delete;
  HeldSources& operator=(const HeldSources&) = delete;
  ~HeldSources() { Clear(); }

  // `array` starts at the origin of `box`. Without a shape, the box is all of it.
  void Add(size_t leaf, Box box, nb::handle array) {
    Py_buffer buffer;
    // Without a format, which NumPy cannot give for the types of ml_dtypes.
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
    buffers_[leaf].push_back(buffer);
    const Box all{box.origin, Dims(buffer.shape, buffer.shape + buffer.ndim)};
    if (box.shape.empty()) box = all;
    SK_CHECK(Contains(all, box));
    sources_[leaf].push_back({std::move(box), static_cast<const std::byte*>(buffer.buf),
                              Dims(buffer.strides, buffer.strides + buffer.ndim)});
  }

  void Remove(const Region& region) {
    std::vector<ConstView>& views = sources_.at(region.leaf);
    std::vector<Py_buffer>& buffers = buffers_.at(region.leaf);
    const auto position = std::ranges::find(views, region.box, &ConstView::box) - views.begin();
    PyBuffer_Release(&buffers.at(position));
    buffers.erase(buffers.begin() + position);
    views.erase(views.begin() + position);
    if (!views.empty()) return;
    buffers_.erase(region.leaf);
    sources_.erase(region.leaf);
  }

  void Clear() {
    for (auto& [leaf, buffers] : buffers_) {
      for (Py_buffer& buffer : buffers) PyBuffer_Release(&buffer);
    }
    buffers_.clear();
    sources_.clear();
  }

  const Sources& sources() const { return sources_; }

 private:
  std::unordered_map<size_t, std::vector<Py_buffer>> buffers_;
  Sources sources_;
};

// Stops a save from any thread; see Save::is_cancelled.
struct Cancellation {
  std::shared_ptr<std::atomic<bool>> is_cancelled;
};

void BindInputs(nb::module_& module) {
  nb::class_<HeldSources>(module, "Sources")
      .def(nb::init<>())
      .def(
          "add",
          [](HeldSources& self, size_t leaf, Dims origin, nb::handle array) {
            self.Add(leaf, {std::move(origin)}, array);
          },
          "leaf"_a, "origin"_a, "array"_a)
      .def("clear", &HeldSources::Clear);

  nb::class_<Placement>(module, "Placement")
      .def(nb::init<Dims, std::vector<std::vector<int>>, std::string, int, Residence, int>(),
           "shard_shape"_a, "holders"_a, "numbering"_a, "own_number"_a, "residence"_a,
           "local_replicas"_a);

  nb::class_<SaveOptions>(module, "SaveOptions")
      .def(
          "__init__",
          [](SaveOptions* self, bool overwrite, const std::optional<std::string>& compression,
             std::optional<uint64_t> memory_limit, bool background, bool shared) {
            CheckMemoryLimit(memory_limit);
            new (self) SaveOptions{
                overwrite, compression ? CompressionNamed(*compression) : Compression::kNone,
                memory_limit, background, shared};
          },
          "overwrite"_a, "compression"_a.none(), "memory_limit"_a.none(), "background"_a,
          "shared"_a)
      .def_ro("memory_limit", &SaveOptions::memory_limit)
      .def_rw("meter", &SaveOptions::meter)
      .def_rw("overwrite_option", &SaveOptions::overwrite_option);

  const nb::class_<BaseStep> base_step(module, "BaseStep");
  const nb::class_<SaveMirror> save_mirror(module, "SaveMirror");
  nb::class_<ItemStyle>(module, "ItemStyle")
      .def(nb::init<std::string, std::string, bool, bool, bool, bool, bool>(), "handler"_a,
           "json_name"_a = "", "custom"_a = false, "zarr2"_a = false, "chunk_files"_a = false,
           "v1"_a = false, "compressed"_a = false);

  nb::class_<OrbaxSaveOptions>(module, "OrbaxSaveOptions")
      .def(nb::init<bool, bool, std::optional<int>, std::map<size_t, uint64_t>>(), "among_others"_a,
           "in_place"_a, "mode"_a.none(), "chunk_bytes"_a);
  module.attr("MAX_CHUNK_BYTES") = kMaxChunkBytes;

  nb::class_<SaveInput>(module, "SaveInput")
      .def(nb::init<>())
      .def(
          "add",
          [](SaveInput& self, Leaf& leaf, std::shared_ptr<const Placement> placement) {
            self.contents.leaves.push_back(std::exchange(leaf, {}));
            self.placements.push_back(std::move(placement));
            return self.placements.size() - 1;
          },
          "leaf"_a, "placement"_a.none(), "Uses up the leaf, and returns its index.")
      .def(
          "complete",
          [](SaveInput& self, std::string metadata, std::string metrics, bool has_items,
             std::optional<BaseStep> base, std::shared_ptr<SaveMirror> mirror) {
            self.contents.metadata = std::move(metadata);
            self.contents.metrics = std::move(metrics);
            self.contents.has_items = has_items;
            self.base = std::move(base);
            self.mirror = std::move(mirror);
          },
          "metadata"_a, "metrics"_a, "has_items"_a, "base"_a.none(), "mirror"_a.none())
      .def(
          "follow_orbax",
          [](SaveInput& self, const std::map<std::string, ItemStyle>& styles,
             OrbaxSaveOptions options) {
            self.contents.styles = {styles.begin(), styles.end()};
            self.extension = OrbaxSave(std::move(options));
          },
          "styles"_a, "options"_a);
}

void BindPending(nb::module_& module) {
  nb::class_<SaveStats>(module, "SaveStats")
      .def_ro("bytes", &SaveStats::bytes)
      .def_ro("reused_bytes", &SaveStats::reused_bytes)
      .def_ro("tree_bytes", &SaveStats::tree_bytes)
      .def_ro("pause_s", &SaveStats::pause_s)
      .def_ro("duration_s", &SaveStats::duration_s);
  nb::class_<PendingSave>(module, "PendingSave")
      .def("wait_until_done", &PendingSave::WaitUntilDone, "timeout_s"_a.sig("...") = HUGE_VAL,
           nb::call_guard<Unlocked>())
      .def("expect_failure", &PendingSave::ExpectFailure)
      .def("wait", &PendingSave::Wait, nb::call_guard<Unlocked>())
      .def("inherited", &PendingSave::inherited)
      .def("failed", &PendingSave::failed)
      .def("done", &PendingSave::done);
  nb::class_<Cancellation>(module, "Cancellation").def("set", [](const Cancellation& self) {
    *self.is_cancelled = true;
  });
  module.def("finish_pending_saves", FinishPendingSaves, nb::call_guard<Unlocked>());
}

void BindTransfers(nb::module_& module) {
  nb::class_<Transfer>(module, "Transfer")
      .def_ro("leaf", &Transfer::leaf)
      .def_ro("shards", &Transfer::shards)
      .def_ro("piece_shape", &Transfer::piece_shape)
      .def_ro("starts", &Transfer::starts);
  nb::class_<TransferStep>(module, "TransferStep")
      .def_ro("to_start", &TransferStep::to_start)
      .def_prop_ro("arriving", [](const TransferStep& self) { return self.arriving.size(); });
}

// Parts 2 to 4 of a TransferStep, once its pieces are there.
void CaptureStep(Save& save, HeldSources& held, const TransferStep& step, const nb::list& pieces) {
  SK_CHECK(pieces.size() == step.arriving.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    held.Add(step.arriving[i].leaf, step.arriving[i].box, pieces[i]);
  }
  {
    const Unlocked unlocked;
    save.Capture(step.end_block, held.sources());
  }
  for (const Region& region : step.done) held.Remove(region);
}

}  // namespace

void BindSave(nb::module_& module) {
  BindInputs(module);
  BindPending(module);
  BindTransfers(module);

  // The caller ends each with `finish`, `detach` or `abort`, so that dropping it waits for nothing.
  nb::class_<Save>(module, "Save")
      .def_static(
          "begin",
          [](const Location& destination, SaveInput& input, const HeldSources& host_arrays,
             const SaveOptions& options, Group& group) {
            if (group.size() > 1) input.host_arrays = host_arrays.sources();
            return MakeDroppable<Save>(destination, std::move(input), options,
                                       std::exchange(group, {}));
          },
          nb::call_guard<Unlocked>(), "Uses up the input and the group.")
      .def_prop_ro("url", [](const Save& self) { return ToPython(self.location().Url()); })
      .def_prop_ro("steps", [](const Save& self) { return self.transfers().steps(); })
      .def("step", [](const Save& self, size_t step) { return self.transfers().Step(step); })
      .def("capture", CaptureStep, "sources"_a, "step"_a, "pieces"_a,
           nb::sig("def capture(self, sources: Sources, step: TransferStep, "
                   "pieces: list[typing.Any]) -> None"))
      .def(
          "folder_of",
          [](Save& self, const std::string& item) {
            return AttachmentsOf(self.extension()).FolderOf(item);
          },
          nb::call_guard<Unlocked>())
      .def(
          "set_custom_writers",
          [](Save& self, std::function<std::string()> wait, std::function<std::string()> finalize) {
            AttachmentsOf(self.extension()).set_writers({std::move(wait), std::move(finalize)});
          },
          "wait"_a, "finalize"_a)
      .def("differing_values", [](Save& self) { return DifferingValuesOf(self.extension()); })
      .def("cancellation", [](const Save& self) { return Cancellation{self.is_cancelled()}; })
      .def("finish", &Save::Finish, nb::call_guard<Unlocked>())
      .def("detach", [](std::shared_ptr<Save> self) { return FinishInBackground(std::move(self)); })
      .def("abort", [](Save& self, const nb::str& reason) {
        const std::string text = FromPython(reason);
        const nb::gil_scoped_release release;
        self.Abort(text);
      });
}

}  // namespace shardkeep::python
