#include "checkpoint/save/save.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <unordered_map>

#include "bindings.h"
#include "checkpoint/save/pending.h"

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

  void Add(size_t leaf, const std::vector<Dims>& origins, const nb::list& arrays) {
    std::vector<ConstView>& views = sources_[leaf];
    for (size_t i = 0; i < arrays.size(); ++i) {
      Py_buffer buffer;
      // Without a format, which NumPy cannot give for the types of ml_dtypes.
      if (PyObject_GetBuffer(nb::handle(arrays[i]).ptr(), &buffer, PyBUF_STRIDES) != 0) {
        throw nb::python_error();
      }
      buffers_[leaf].push_back(buffer);
      views.push_back({{origins.at(i), Dims(buffer.shape, buffer.shape + buffer.ndim)},
                       static_cast<const std::byte*>(buffer.buf),
                       Dims(buffer.strides, buffer.strides + buffer.ndim)});
    }
  }

  void Remove(const std::vector<size_t>& leaves) {
    for (const size_t leaf : leaves) {
      for (Py_buffer& buffer : buffers_[leaf]) PyBuffer_Release(&buffer);
      buffers_.erase(leaf);
      sources_.erase(leaf);
    }
  }

  void Clear() {
    while (!buffers_.empty()) Remove({buffers_.begin()->first});
  }

  const Sources& sources() const { return sources_; }

 private:
  std::unordered_map<size_t, std::vector<Py_buffer>> buffers_;
  Sources sources_;
};

void BindInputs(nb::module_& module) {
  nb::class_<HeldSources>(module, "Sources")
      .def(nb::init<>())
      .def("add", &HeldSources::Add, "leaf"_a, "origins"_a, "arrays"_a,
           nb::sig("def add(self, leaf: int, origins: collections.abc.Sequence["
                   "collections.abc.Sequence[int]], arrays: list[typing.Any]) -> None"))
      .def("remove", &HeldSources::Remove, "leaves"_a)
      .def("clear", &HeldSources::Clear);

  nb::class_<Placement>(module, "Placement")
      .def(nb::init<Dims, std::vector<std::vector<int>>>(), "shard_shape"_a, "holders"_a);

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
          "shared"_a);

  const nb::class_<BaseStep> base_step(module, "BaseStep");
  nb::class_<ItemStyle>(module, "ItemStyle")
      .def(nb::init<std::string, std::string, bool, bool, bool, bool, bool>(), "handler"_a,
           "json_name"_a = "", "custom"_a = false, "zarr2"_a = false, "chunk_files"_a = false,
           "v1"_a = false, "compressed"_a = false);

  using Placements = std::vector<std::optional<std::shared_ptr<const Placement>>>;
  nb::class_<SaveInput>(module, "SaveInput")
      .def(
          "__init__",
          [](SaveInput* self, std::vector<Leaf> leaves, const Placements& placements,
             std::string metadata, std::string metrics, bool has_items,
             std::optional<BaseStep> base) {
            new (self) SaveInput{{.metadata = std::move(metadata),
                                  .metrics = std::move(metrics),
                                  .has_items = has_items,
                                  .leaves = std::move(leaves)}};
            self->base = std::move(base);
            for (const auto& placement : placements) {
              self->placements.push_back(placement.value_or(nullptr));
            }
          },
          "leaves"_a, "placements"_a, "metadata"_a, "metrics"_a, "has_items"_a, "base"_a.none())
      .def(
          "follow_orbax",
          [](SaveInput& self, const std::map<std::string, ItemStyle>& styles, bool among_others) {
            self.contents.styles = {styles.begin(), styles.end()};
            self.first_process_rules = true;
            self.among_others = among_others;
          },
          "styles"_a, "among_others"_a);
}

void BindPending(nb::module_& module) {
  nb::class_<SaveStats>(module, "SaveStats")
      .def_ro("bytes", &SaveStats::bytes)
      .def_ro("reused_bytes", &SaveStats::reused_bytes)
      .def_ro("pause_s", &SaveStats::pause_s)
      .def_ro("duration_s", &SaveStats::duration_s);
  nb::class_<PendingSave>(module, "PendingSave")
      .def("wait_until_done", &PendingSave::WaitUntilDone, nb::call_guard<Unlocked>())
      .def("wait", &PendingSave::Wait, nb::call_guard<Unlocked>())
      .def("failed", &PendingSave::failed)
      .def("done", &PendingSave::done);
  module.def("finish_pending_saves", FinishPendingSaves, nb::call_guard<Unlocked>());
}

}  // namespace

void BindSave(nb::module_& module) {
  BindInputs(module);
  BindPending(module);

  nb::class_<Window>(module, "Window").def_prop_ro("regions", [](const Window& self) {
    std::vector<std::tuple<size_t, Dims, Dims>> regions;
    regions.reserve(self.regions.size());
    for (const Region& r : self.regions) regions.emplace_back(r.leaf, r.box.origin, r.box.shape);
    return regions;
  });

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
      .def("windows", [](const Save& self) { return self.Windows(); })
      .def(
          "capture",
          [](Save& self, const HeldSources& held, const Window* window) {
            window != nullptr ? self.Capture(*window, held.sources())
                              : self.Capture(held.sources());
          },
          "sources"_a, "window"_a.none() = nb::none(), nb::call_guard<Unlocked>())
      .def(
          "folder_of",
          [](Save& self, const std::string& item) { return self.attachments().FolderOf(item); },
          nb::call_guard<Unlocked>())
      .def(
          "set_custom_writers",
          [](Save& self, std::function<std::string()> wait, std::function<std::string()> finalize) {
            self.attachments().set_writers({std::move(wait), std::move(finalize)});
          },
          "wait"_a, "finalize"_a)
      .def("finish", &Save::Finish, nb::call_guard<Unlocked>())
      .def("detach", [](std::shared_ptr<Save> self) { return PendingSave::Start(std::move(self)); })
      .def("abort", [](Save& self, const nb::str& reason) {
        const std::string text = FromPython(reason);
        const nb::gil_scoped_release release;
        self.Abort(text);
      });
}

}  // namespace shardkeep::python
