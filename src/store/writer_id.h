// Tells the leftovers of a dead save from the files of a running one, without a file lock. Every
// file and folder that a save creates before its commit carries the save's id, which also says
// which process of which host made it. A save holds a WriterId, and clean-up asks IsAbandoned.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace shardkeep {

// Names one piece of work of this process, for as long as this object lives.
class WriterId {
 public:
  WriterId();
  ~WriterId();
  WriterId(const WriterId&) = delete;
  WriterId& operator=(const WriterId&) = delete;

  // 32 hexadecimal digits: 8 for the host, 8 for the process, and 16 at random.
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

inline constexpr size_t kWriterIdDigits = 32;

// How long a writer that cannot be looked up, because it is on another host or is not ours, must
// have written nothing before it counts as dead.
inline constexpr int64_t kSilenceSeconds = 3600;

// The id that `text` starts with.
std::optional<std::string_view> LeadingWriterId(std::string_view text);

// The local store tries out what a mount can do in a folder that is named as a draft of this.
inline constexpr std::string_view kTrialName = ".shardkeep";

// The name under which the writer `id` prepares the file `path`.
std::string DraftPath(std::string_view path, std::string_view id);
// The writer of a draft. The first release gave drafts 16 random digits, which count as an id here.
std::optional<std::string_view> WriterOfDraft(std::string_view path);

// True or false if this host can tell whether the writer still runs. Any text may be given.
std::optional<bool> IsWriterAlive(std::string_view id);

// Whether the writer has given up the files that it last changed at `modified_ns`. The answer can
// be wrong, so commit/leftovers.h makes sure that the writer cannot commit before it removes any.
bool IsAbandoned(std::string_view id, int64_t modified_ns, const Clock& clock,
                 int64_t silence_s = kSilenceSeconds);

}  // namespace shardkeep
