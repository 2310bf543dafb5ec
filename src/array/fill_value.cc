#include "array/fill_value.h"

#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>

#include "array/cast.h"
#include "base/error.h"

namespace shardkeep {
namespace {

[[noreturn]] void FailFillValue(DType dtype) {
  Fail(ErrorCode::kCorrupt, "its fill_value is not a value of {}", NameOf(dtype));
}

template <typename T>
std::string ElementFrom(DType from, T value, DType to) {
  std::string element(ItemSize(to), '\0');
  try {
    Cast(from, reinterpret_cast<const std::byte*>(&value), to, AsMutableBytes(element).data(), 1);
  } catch (const Error&) {
    FailFillValue(to);
  }
  return element;
}

template <typename T>
T ElementAs(DType from, std::string_view element, DType to) {
  T value{};
  Cast(from, AsBytes(element).data(), to, reinterpret_cast<std::byte*>(&value), 1);
  return value;
}

// "0x7fc00000": the bits of the element.
std::string ParseHexFill(std::string_view text, DType dtype) {
  const size_t size = ItemSize(dtype);
  if (!text.starts_with("0x") || text.size() > 2 + 2 * size) FailFillValue(dtype);
  uint64_t bits = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + 2, end, bits, 16);
  if (error != std::errc() || stop != end) FailFillValue(dtype);
  return {reinterpret_cast<const char*>(&bits), size};
}

std::string ParseFloatFill(const Json& value, DType dtype) {
  using Limits = std::numeric_limits<double>;
  const auto element = [&](double number) { return ElementFrom(DType::kFloat64, number, dtype); };
  if (value.is_number()) return element(value.get<double>());
  if (!value.is_string()) FailFillValue(dtype);
  const auto& text = value.get_ref<const std::string&>();
  if (text == "NaN") return element(Limits::quiet_NaN());
  if (text == "Infinity") return element(Limits::infinity());
  if (text == "-Infinity") return element(-Limits::infinity());
  return ParseHexFill(text, dtype);
}

std::string FloatFillText(std::string_view element, DType dtype) {
  const auto value = ElementAs<double>(dtype, element, DType::kFloat64);
  if (std::isnan(value)) return R"("NaN")";
  if (std::isinf(value)) return value > 0 ? R"("Infinity")" : R"("-Infinity")";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

}  // namespace

std::string ParseFillValue(const Json& value, DType dtype) {
  switch (ClassOf(dtype)) {
    case DTypeClass::kBool:
      if (value.is_boolean()) return {value.get<bool>() ? '\1' : '\0'};
      break;
    case DTypeClass::kInteger:
      if (value.is_number_unsigned()) {
        return ElementFrom(DType::kUint64, value.get<uint64_t>(), dtype);
      }
      if (value.is_number_integer()) return ElementFrom(DType::kInt64, value.get<int64_t>(), dtype);
      break;
    case DTypeClass::kFloating:
      return ParseFloatFill(value, dtype);
    case DTypeClass::kComplex:
      if (!value.is_array() || value.size() != 2) break;
      return ParseFloatFill(value[0], PartOf(dtype)) + ParseFloatFill(value[1], PartOf(dtype));
  }
  FailFillValue(dtype);
}

std::string FillValueText(std::string_view element, DType dtype) {
  SK_CHECK(element.size() == ItemSize(dtype));
  switch (ClassOf(dtype)) {
    case DTypeClass::kBool:
      return element[0] != 0 ? "true" : "false";
    case DTypeClass::kInteger:
      return dtype == DType::kUint64
                 ? std::to_string(ElementAs<uint64_t>(dtype, element, dtype))
                 : std::to_string(ElementAs<int64_t>(dtype, element, DType::kInt64));
    case DTypeClass::kFloating:
      return FloatFillText(element, dtype);
    case DTypeClass::kComplex:
      break;
  }
  const size_t half = element.size() / 2;
  return fmt::format("[{},{}]", FloatFillText(element.substr(0, half), PartOf(dtype)),
                     FloatFillText(element.substr(half), PartOf(dtype)));
}

std::string_view ZeroFillText(DType dtype) {
  switch (ClassOf(dtype)) {
    case DTypeClass::kBool:
      return "false";
    case DTypeClass::kInteger:
      return "0";
    case DTypeClass::kFloating:
      return "0.0";
    case DTypeClass::kComplex:
      break;
  }
  return "[0.0,0.0]";
}

}  // namespace shardkeep
