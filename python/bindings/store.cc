#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <future>

#include "base/platform.h"
#include "bindings.h"
#include "store/bucket/bucket.h"
#include "store/bucket_url.h"
#include "store/local/local_store.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;
using ObjectTuple = std::tuple<std::string, uint64_t, int64_t, std::string>;

ObjectInfo ToInfo(const ObjectTuple& object) {
  const auto& [key, size, modified_ns, version] = object;
  return {key, size, modified_ns, version};
}

// A memoryview that keeps `bytes` alive.
nb::object Lend(SharedBytes bytes) {
  const Bytes view = *bytes;
  if (view.empty()) return nb::bytes("");
  const nb::capsule owner(new SharedBytes(std::move(bytes)),
                          [](void* held) noexcept { delete static_cast<SharedBytes*>(held); });
  using Array = nb::ndarray<nb::memview, const uint8_t, nb::ndim<1>>;
  return nb::cast(Array(reinterpret_cast<const uint8_t*>(view.data()), {view.size()}, owner));
}

// The contents of any buffer, which any thread may read and drop. Null for None.
SharedBytes Borrow(const nb::object& object) {
  if (object.is_none()) return nullptr;
  Py_buffer view;
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  return {new Bytes(static_cast<const std::byte*>(view.buf), view.len),
          [view](const Bytes* bytes) mutable {
            delete bytes;
            const nb::gil_scoped_acquire gil;
            PyBuffer_Release(&view);
          }};
}

// Forwards to an `ObjectClient` of python/shardkeep/_storage/object_client.py.
class PythonClient final : public ObjectClient {
 public:
  explicit PythonClient(nb::object client) : client_(std::move(client)) {}

  ~PythonClient() override {
    const nb::gil_scoped_acquire gil;
    client_.reset();
  }

  ObjectInfo Head(const std::string& key) override {
    return ToInfo(Run([&] { return nb::cast<ObjectTuple>(client_.attr("head")(key)); }));
  }

  ObjectListing List(const std::string& folder, bool recursive) override {
    using Listing = std::tuple<std::vector<ObjectTuple>, std::vector<std::string>>;
    auto [objects, folders] =
        Run([&] { return nb::cast<Listing>(client_.attr("listing")(folder, recursive)); });
    ObjectListing listing{.folders = std::move(folders)};
    for (const ObjectTuple& object : objects) listing.objects.push_back(ToInfo(object));
    return listing;
  }

  bool HasObjects(const std::string& folder) override {
    return Run([&] { return nb::cast<bool>(client_.attr("has_objects")(folder)); });
  }

  bool KeepsEmptyFolders(const std::string& folder) override {
    return Run([&] { return nb::cast<bool>(client_.attr("keeps_empty_folders")(folder)); });
  }

  void RemoveEmptyFolders(const std::string& folder) override {
    Run([&] { client_.attr("remove_empty_folders")(folder); });
  }

  SharedBytes Get(const std::string& key, uint64_t max_bytes) override {
    return Run([&] { return Borrow(client_.attr("get")(key, max_bytes)); });
  }

  SharedBytes GetRange(const std::string& key, uint64_t offset, uint64_t size) override {
    return Run([&] { return Borrow(client_.attr("get_range")(key, offset, size)); });
  }

  void Put(const std::string& key, SharedBytes body,
           const std::optional<std::string>& if_version) override {
    Run([&] { client_.attr("put")(key, Lend(std::move(body)), if_version); });
  }

  std::string BeginUpload(const std::string& key) override {
    return Run([&] { return nb::cast<std::string>(client_.attr("begin_upload")(key)); });
  }

  std::string PutPart(const std::string& key, const std::string& upload, int number,
                      SharedBytes body) override {
    return Run([&] {
      const nb::object part = Lend(std::move(body));
      return nb::cast<std::string>(client_.attr("put_part")(key, upload, number, part));
    });
  }

  void CompleteUpload(const std::string& key, const std::string& upload,
                      const std::vector<std::string>& receipts) override {
    Run([&] { client_.attr("complete_upload")(key, upload, receipts); });
  }

  void AbortUpload(const std::string& key, const std::string& upload) override {
    Run([&] { client_.attr("abort_upload")(key, upload); });
  }

  std::vector<std::string> ListUploads(const std::string& key) override {
    return Run(
        [&] { return nb::cast<std::vector<std::string>>(client_.attr("list_uploads")(key)); });
  }

  void Copy(const std::string& from, const std::string& to) override {
    Run([&] { client_.attr("copy")(from, to); });
  }

  void Delete(const std::string& key) override {
    Run([&] { client_.attr("delete")(key); });
  }

  std::vector<std::string> Secrets() override {
    return Run([&] { return nb::cast<std::vector<std::string>>(client_.attr("secrets")()); });
  }

 private:
  // Never on the main thread, where Python would raise KeyboardInterrupt at any point of the
  // client's code, even halfway through a commit. The core looks for that where it can stop.
  template <typename Call>
  auto Run(const Call& call) -> decltype(call()) {
    if (!MayBeMainThread()) return RunHere(call);
    std::optional<nb::gil_scoped_release> release;
    if (HoldsGil()) release.emplace();
    return std::async(std::launch::async, [&] { return RunHere(call); }).get();
  }

  template <typename Call>
  auto RunHere(const Call& call) -> decltype(call()) {
    const nb::gil_scoped_acquire gil;
    try {
      return call();
    } catch (const nb::python_error& error) {
      const auto [status, code, text] =
          nb::cast<std::tuple<int, std::string, nb::str>>(client_.attr("explain")(error.value()));
      throw RequestError(status, code, FromPython(text));
    }
  }

  nb::object client_;
};

}  // namespace

void BindStore(nb::module_& module) {
  nb::class_<Location>(module, "Location")
      .def_prop_ro("url", [](const Location& self) { return ToPython(self.Url()); })
      .def_prop_ro("is_local",
                   [](const Location& self) { return self.store->abilities().keeps_directories; });
  module.def("open_local", [](const nb::bytes& path) {
    return OpenLocal({path.c_str(), path.size()});
  });

  nb::class_<BucketUrl>(module, "BucketUrl")
      .def_ro("scheme", &BucketUrl::scheme)
      .def_ro("bucket", &BucketUrl::bucket);
  module.def("parse_bucket_url", [](const nb::bytes& path) {
    return ParseBucketUrl({path.c_str(), path.size()});
  });
  nb::class_<RetryPolicy>(module, "RetryPolicy")
      .def(nb::init<>())
      .def_rw("retries", &RetryPolicy::retries)
      .def_rw("first_pause_s", &RetryPolicy::first_pause_s);
  nb::class_<TransferSettings>(module, "TransferSettings")
      .def_static("for_this_host", &TransferSettings::ForThisHost)
      .def_rw("concurrency", &TransferSettings::concurrency)
      .def_rw("part_bytes", &TransferSettings::part_bytes)
      .def_rw("multipart", &TransferSettings::multipart)
      .def_rw("client_copies", &TransferSettings::client_copies);
  module.attr("MIN_PART_BYTES") = kMinPartBytes;
  module.attr("MAX_PART_BYTES") = kMaxPartBytes;
  module.attr("MAX_CONCURRENCY") = kMaxConcurrency;
  module.def(
      "open_bucket",
      [](const BucketUrl& url, nb::object client, const RetryPolicy& policy,
         const TransferSettings& transfers) {
        return Location{BucketStore(std::make_shared<PythonClient>(std::move(client)),
                                    url.scheme + "://" + url.bucket, policy, transfers),
                        url.path};
      },
      "url"_a, "client"_a, "policy"_a, "transfers"_a);
  module.def(
      "open_objects",
      [](const std::string& root_url, const std::string& path, nb::object client,
         const TransferSettings& transfers) {
        return Location{BucketStore(std::make_shared<PythonClient>(std::move(client)), root_url,
                                    RetryPolicy(), transfers),
                        path};
      },
      "root_url"_a, "path"_a, "client"_a, "transfers"_a);
}

}  // namespace shardkeep::python
