#include "formats/orbax/side_files.h"

#include <utility>
#include <vector>

#include "base/budget.h"
#include "base/error.h"
#include "base/json_cursor.h"

namespace shardkeep::orbax {
namespace {

// An entry of a map. Its name may be kept twice.
constexpr uint64_t kNamedCost = 128;

// Orbax uses a name as a JSON Pointer, so each `/` in it opens an object. This undoes that, and
// calls `visit(name)` to consume each value. `name` is empty or ends in `/`.
template <typename Visit>
void ForEachNamed(JsonCursor& in, std::string& name, Visit& visit) {
  const size_t size = name.size();
  in.Object([&](std::string_view key) {
    name.resize(size);
    for (const char c : key) {
      if (c == '~' || c == '/') {
        name += c == '~' ? "~0" : "~1";
      } else {
        name += c;
      }
    }
    if (in.Peek() == '{') {
      ForEachNamed(in, name += '/', visit);
    } else {
      Budget::Spend(kNamedCost + 2 * name.size());
      visit(name);
    }
  });
}

template <typename Visit>
void ForEachNamed(JsonCursor& in, Visit visit) {
  std::string name;
  ForEachNamed(in, name, visit);
  in.ExpectEnd();
}

// Either alphabet, padded. Nothing if `text` is not base64.
std::optional<std::string> FromBase64(std::string_view text) {
  if (text.size() % 4 != 0) return std::nullopt;
  std::string out;
  uint32_t bits = 0;
  int count = 0;
  for (const char c : text.substr(0, text.find_last_not_of('=') + 1)) {
    uint32_t digit = 0;
    if (c >= 'A' && c <= 'Z') {
      digit = c - 'A';
    } else if (c >= 'a' && c <= 'z') {
      digit = c - 'a' + 26;
    } else if (c >= '0' && c <= '9') {
      digit = c - '0' + 52;
    } else if (c == '-' || c == '+') {
      digit = 62;
    } else if (c == '_' || c == '/') {
      digit = 63;
    } else {
      return std::nullopt;
    }
    bits = bits << 6 | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    out += static_cast<char>(bits >> count);
  }
  return out;
}

// An array of strings, one string or null.
std::vector<std::string> ParseNames(JsonCursor& in) {
  std::vector<std::string> names;
  if (in.Peek() == '[') {
    in.Array([&] { names.push_back(in.String()); });
  } else if (!in.Null()) {
    names.push_back(in.String());
  }
  return names;
}

// Every "id" in nested arrays and objects, in order.
void CollectDeviceIds(JsonCursor& in, std::vector<int64_t>& ids) {
  if (in.Peek() == '[') {
    in.Array([&] { CollectDeviceIds(in, ids); });
  } else if (in.Peek() == '{') {
    in.Object([&](std::string_view field) {
      if (field == "id") return ids.push_back(in.Integer());
      CollectDeviceIds(in, ids);
    });
  } else {
    in.Skip();
  }
}

std::shared_ptr<const Sharding> ParseSharding(const std::string& json) {
  if (json.empty()) return nullptr;
  JsonCursor in(json);
  Sharding sharding;
  in.Object([&](std::string_view field) {
    if (field == "shape") {
      in.Array([&] { sharding.mesh_shape.push_back(in.Integer()); });
    } else if (field == "axis_names") {
      sharding.axis_names = ParseNames(in);
    } else if (field == "axis_types") {
      sharding.axis_types = ParseNames(in);
      for (std::string& type : sharding.axis_types) type.erase(0, type.rfind('.') + 1);
    } else if (field == "partition_spec") {
      in.Array([&] { sharding.spec.push_back(ParseNames(in)); });
    } else if (field == "device_mesh") {
      CollectDeviceIds(in, sharding.device_ids);
    } else if (field == "device_str") {
      sharding.device = in.String();
    } else {
      in.Skip();
    }
  });
  CheckSharding(sharding);
  if (sharding.mesh_shape.empty() && sharding.device.empty()) return nullptr;
  return std::make_shared<const Sharding>(std::move(sharding));
}

// Consumes an object or null, calling `read()` for the value of the member `wanted`.
template <typename Read>
void WithMember(JsonCursor& in, std::string_view wanted, Read read) {
  if (in.Null()) return;
  in.Object([&](std::string_view field) {
    if (field == wanted) return read();
    in.Skip();
  });
}

void ParseArrayEntry(JsonCursor& in, KeyImpls& out) {
  std::string name;
  std::string impl;
  in.Object([&](std::string_view field) {
    if (field == "param_name") {
      name = in.String();
    } else if (field == "ext_metadata") {
      WithMember(in, "random_key_impl", [&] { impl = in.String(); });
    } else {
      in.Skip();
    }
  });
  out.emplace(std::move(name), std::move(impl));
}

void ParseHandlers(JsonCursor& in, std::map<std::string, std::string>& handlers) {
  if (in.Peek() == '{') {
    in.Object([&](std::string_view item) { handlers.emplace(item, in.Null() ? "" : in.String()); });
  } else if (!in.Null()) {
    handlers.emplace("", in.String());
  }
}

}  // namespace

void ParseStrings(std::string_view json, Strings& out) {
  JsonCursor in(json);
  ForEachNamed(in, [&](const std::string& name) { out.emplace(name, in.String()); });
}

void ParseShardings(std::string_view json, Shardings& out) {
  JsonCursor in(json);
  // Thousands of arrays share a few shardings, each of which may list thousands of devices.
  std::unordered_map<std::string_view, std::shared_ptr<const Sharding>> parsed;
  ForEachNamed(in, [&](const std::string& key) {
    const std::string_view quoted = in.Skip();
    const auto [place, is_new] = parsed.try_emplace(quoted);
    if (is_new) place->second = ParseSharding(JsonCursor(quoted).String());
    if (auto name = FromBase64(key)) out.decoded.emplace(std::move(*name), place->second);
    if (!key.ends_with('=')) out.literal.emplace(key, place->second);
  });
}

void ParseArrayMetadata(std::string_view json, KeyImpls& out) {
  JsonCursor in(json);
  WithMember(in, "array_metadatas", [&] {
    in.Array([&] { WithMember(in, "array_metadata", [&] { ParseArrayEntry(in, out); }); });
  });
  in.ExpectEnd();
}

void ParseStepMetadata(std::string_view json, StepMetadata& out) {
  JsonCursor in(json);
  in.Object([&](std::string_view field) {
    if (field == "init_timestamp_nsecs") {
      out.started_ns = in.Null() ? 0 : in.Integer();
    } else if (field == "commit_timestamp_nsecs") {
      out.committed_ns = in.Null() ? 0 : in.Integer();
    } else if (field == "custom_metadata" || field == "custom") {
      out.custom = OptionalJson(in);
    } else if (field == "metrics") {
      out.metrics = OptionalJson(in);
    } else if (field == "item_handlers") {
      ParseHandlers(in, out.handlers);
    } else {
      in.Skip();
    }
  });
  in.ExpectEnd();
}

}  // namespace shardkeep::orbax
