#include "group/group.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "base/error.h"
#include "bindings.h"
#include "together/meeting.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

std::string BytesOf(nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(value);
  return {bytes.c_str(), bytes.size()};
}

// Forwards to a Python object with the methods `put`, `get`, `get_all` and `remove`.
class PythonCoordinator final : public Coordinator {
 public:
  PythonCoordinator(nb::object exchange, int rank, int size)
      : exchange_(std::move(exchange)), rank_(rank), size_(size) {}

  ~PythonCoordinator() override {
    const nb::gil_scoped_acquire gil;
    exchange_.reset();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void Put(const std::string& key, const std::string& value) override {
    const nb::gil_scoped_acquire gil;
    Call("put", key, nb::bytes(value.data(), value.size()));
  }

  std::optional<std::string> Get(const std::string& key,
                                 std::chrono::milliseconds timeout) override {
    const nb::gil_scoped_acquire gil;
    const nb::object value = Call("get", key, timeout.count());
    if (value.is_none()) return std::nullopt;
    return BytesOf(value);
  }

  std::map<std::string, std::string> GetAll(const std::string& directory) override {
    const nb::gil_scoped_acquire gil;
    std::map<std::string, std::string> values;
    for (const auto [name, value] : nb::cast<nb::dict>(Call("get_all", directory))) {
      values.emplace(nb::cast<std::string>(name), BytesOf(value));
    }
    return values;
  }

  void Remove(const std::string& key) override {
    const nb::gil_scoped_acquire gil;
    Call("remove", key);
  }

 private:
  template <typename... Args>
  nb::object Call(const char* method, const Args&... args) {
    try {
      return exchange_.attr(method)(args...);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      Fail(ErrorCode::kPeer, "the coordination service cannot be reached: {}",
           nb::str(error.value()).c_str());
    }
  }

  nb::object exchange_;
  int rank_;
  int size_;
};

bool AllHave(Group& group, const std::string& phase, const std::string& text) {
  const auto compare = [](const std::vector<std::string>& texts) {
    return std::string(std::ranges::count(texts, texts[0]) == std::ssize(texts) ? "same" : "");
  };
  return !group
              .RunRound(
                  phase, [&] { return text; }, compare)
              .empty();
}

}  // namespace

void BindGroup(nb::module_& module) {
  module.attr("DEFAULT_TIMEOUT_S") = kDefaultTimeoutSeconds;
  module.attr("DEFAULT_PEER_TIMEOUT_S") = kDefaultPeerPatienceSeconds;
  const nb::class_<Network> network(module, "Network");
  module.def(
      "http_network",
      [](std::string coordinator, std::string own_address, double patience_s) {
        return HttpNetwork({std::move(coordinator), std::move(own_address), patience_s});
      },
      "coordinator"_a, "own_address"_a, "patience_s"_a);
  nb::class_<Membership>(module, "Membership").def(nb::init<>());
  nb::class_<Group>(module, "Group")
      .def(nb::init<>())
      .def(
          "__init__",
          [](Group* self, nb::object exchange, int rank, int size,
             std::shared_ptr<Membership> membership, double timeout_s) {
            new (self) Group(std::make_shared<PythonCoordinator>(std::move(exchange), rank, size),
                             std::move(membership), timeout_s);
          },
          "exchange"_a, "rank"_a, "size"_a, "membership"_a, "timeout_s"_a)
      .def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def(
          "broadcast",
          [](Group& self, const std::string& phase, const std::string& text) {
            return self.RunRound(
                phase, [] { return std::string(); }, [&](const auto& /*nothing*/) { return text; });
          },
          "phase"_a, "text"_a, nb::call_guard<Unlocked>())
      .def("all_have", AllHave, "phase"_a, "text"_a, nb::call_guard<Unlocked>())
      .def("abort", [](Group& self, const nb::str& reason) {
        const std::string text = FromPython(reason);
        const nb::gil_scoped_release release;
        self.Abort(text);
      });
  nb::class_<Invitation>(module, "Invitation")
      .def(nb::init<Group, std::string, std::shared_ptr<Network>, bool>(), "group"_a, "name"_a,
           "network"_a, "insists"_a)
      .def("decline", &Invitation::Decline, nb::call_guard<Unlocked>());
}

}  // namespace shardkeep::python
