#include "terminal/doctor_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace shardkeep {
namespace {

// The longest state and the longest name, each with two spaces.
constexpr size_t kCheckStateColumns = 9;
constexpr size_t kCheckNameColumns = 15;

Tone ToneOfCheck(CheckState state) {
  constexpr std::array kTones = {Tone::kGood, Tone::kBad, Tone::kWarning};
  return kTones[static_cast<size_t>(state)];
}

// Takes the unit off `name`, and gives the number with it.
std::string NumberWithUnit(std::string& name, double number) {
  const auto take = [&](std::string_view unit) {
    const bool has_unit = name.ends_with(unit);
    if (has_unit) name.resize(name.size() - unit.size());
    return has_unit;
  };
  const auto bytes = [&] { return HumanBytes(static_cast<uint64_t>(std::max(number, 0.0))); };
  if (take("_bytes_per_second")) return bytes() + "/s";
  if (take("_bytes")) return bytes();
  if (take("_ratio")) return fmt::format("{:.2f}x", number);
  if (!take("_seconds")) return fmt::format("{}", number);
  return number < 1 ? fmt::format("{:.1f} ms", 1000 * number) : fmt::format("{:.2f} s", number);
}

std::string FigureText(const Figure& figure) {
  std::string name = figure.first;
  std::string value;
  if (const auto* flag = std::get_if<bool>(&figure.second)) {
    value = *flag ? "yes" : "no";
  } else if (const auto* count = std::get_if<int64_t>(&figure.second)) {
    value = NumberWithUnit(name, static_cast<double>(*count));
  } else if (const auto* number = std::get_if<double>(&figure.second)) {
    value = NumberWithUnit(name, *number);
  } else if (const auto* text = std::get_if<std::string>(&figure.second)) {
    value = *text;
  } else {
    const auto& list = std::get<std::vector<std::string>>(figure.second);
    value = list.empty() ? "none" : Abridged(list, list.size());
  }
  std::ranges::replace(name, '_', ' ');
  return Printable(fmt::format("{}: {}", name, value));
}

}  // namespace

std::string_view NameOf(CheckState state) {
  constexpr std::array<std::string_view, 3> kNames = {"ok", "failed", "skipped"};
  return kNames[static_cast<size_t>(state)];
}

std::string CheckText(const DoctorCheck& check, const Theme& theme) {
  const std::string_view state = NameOf(check.state);
  const std::string lead =
      fmt::format("{:{}}{:{}}", state, kCheckStateColumns, check.name, kCheckNameColumns);
  std::string detail = check.detail;
  std::ranges::replace(detail, '\n', ' ');
  // Painted afterwards, since a colour's escapes would count as columns.
  std::string text = theme.Paragraph(lead, Printable(detail));
  text.replace(0, state.size(), theme.Paint(ToneOfCheck(check.state), state));
  std::vector<std::string> figures(check.figures.size());
  std::ranges::transform(check.figures, figures.begin(), FigureText);
  if (figures.empty()) return text;
  return text +
         theme.Paragraph(std::string(lead.size(), ' '), Abridged(figures, figures.size(), "; "));
}

std::string CheckSummaryText(std::span<const DoctorCheck> checks, const Theme& theme) {
  std::string text =
      fmt::format("{} ok", std::ranges::count(checks, CheckState::kOk, &DoctorCheck::state));
  for (const CheckState state : {CheckState::kFailed, CheckState::kSkipped}) {
    std::vector<std::string> names;
    for (const DoctorCheck& check : checks) {
      if (check.state == state) names.push_back(check.name);
    }
    text += fmt::format(", {} {}", names.size(), NameOf(state));
    if (!names.empty()) text += fmt::format(" ({})", Abridged(names, names.size()));
  }
  return theme.Paragraph("", text);
}

}  // namespace shardkeep
