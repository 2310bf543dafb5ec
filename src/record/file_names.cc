#include "record/file_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "array/zarr.h"
#include "store/bucket/bucket_writer.h"
#include "store/location.h"
#include "store/writer_id.h"

namespace shardkeep {
namespace {

constexpr std::string_view kPartSuffix = "-part";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdef";

bool IsMadeOf(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == std::string_view::npos;
}

}  // namespace

bool IsTemporaryName(std::string_view name) { return FinalName(name).size() < name.size(); }

std::string_view FinalName(std::string_view name) {
  return name.substr(0, name.find(kTemporaryMark));
}

bool IsSystemLitter(std::string_view name) {
  return name == ".DS_Store" || name.starts_with("._") || name.starts_with(".nfs") ||
         name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini" || name == "lost+found";
}

bool IsLitter(std::string_view name) {
  return (name.starts_with('.') && name != MetadataKey(2) && name != ".zgroup") ||
         IsSystemLitter(name);
}

bool IsOurDataFileName(std::string_view name) {
  if (name.ends_with(kUploadSuffix)) name.remove_suffix(kUploadSuffix.size());
  const size_t first = name.find('-');
  const size_t last = name.rfind('-');
  return first != last && first >= 8 && IsMadeOf(name.substr(0, first), kHexDigits) &&
         IsMadeOf(name.substr(first + 1, last - first - 1), kDigits) &&
         IsMadeOf(name.substr(last + 1), kDigits);
}

bool IsDataFileName(std::string_view name) {
  return (name.size() == 32 && IsMadeOf(name, kHexDigits)) || IsOurDataFileName(name);
}

std::string DataFilePath(std::string_view item, std::string_view id, int rank, size_t number) {
  return JoinPath(item, fmt::format("d/{}-{}-{}", id, rank, number));
}

std::optional<std::string_view> WriterOfFile(std::string_view path) {
  const std::string_view name = BaseName(path);
  if (name.starts_with(kClaimPrefix)) return LeadingWriterId(name.substr(kClaimPrefix.size()));
  if (const auto writer = WriterOfDraft(name)) return writer;
  // Orbax's own data files are 32 digits with nothing after them.
  if (BaseName(ParentPath(path)) != orbax::kDataFolder || name.size() <= kWriterIdDigits)
    return std::nullopt;
  return name[kWriterIdDigits] == '-' ? LeadingWriterId(name) : std::nullopt;
}

std::string PartMarkerPath(std::string_view id, int rank) {
  return fmt::format("d/{}-{}{}", id, rank, kPartSuffix);
}

bool IsPartMarker(std::string_view path) { return path.ends_with(kPartSuffix); }

std::string_view WeightFormatOf(std::string_view name) {
  using Format = std::pair<std::string_view, std::string_view>;
  constexpr auto kFormats = std::to_array<Format>({{".safetensors", "safetensors"},
                                                   {".safetensor", "safetensors"},
                                                   {".msgpack", "Flax"},
                                                   {".pt", "PyTorch"},
                                                   {".pth", "PyTorch"},
                                                   {".bin", "PyTorch"},
                                                   {".pkl", "pickle"},
                                                   {".pickle", "pickle"},
                                                   {".npy", "NumPy"},
                                                   {".npz", "NumPy"},
                                                   {".h5", "HDF5"},
                                                   {".hdf5", "HDF5"},
                                                   {".keras", "Keras"},
                                                   {".onnx", "ONNX"},
                                                   {".gguf", "GGUF"},
                                                   {".tflite", "LiteRT"},
                                                   {".ot", "tch"},
                                                   {".mlmodel", "Core ML"},
                                                   {".eqx", "Equinox"}});
  std::string suffix(name.substr(std::min(name.rfind('.'), name.size())));
  std::ranges::transform(suffix, suffix.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto* found = std::ranges::find(kFormats, suffix, &Format::first);
  return found != kFormats.end() ? found->second : "";
}

std::string ClaimPath(std::string_view id) { return fmt::format("{}{}", kClaimPrefix, id); }

}  // namespace shardkeep
