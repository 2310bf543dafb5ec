// A Location is a store and a path in it, and is how the core passes a file or a folder around. An
// entry point gets one from a StoreOpener, and `location / "name"` leads to what is inside.

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "store/store.h"

namespace shardkeep {

// Joins with `/`; either side may be empty.
std::string JoinPath(std::string_view directory, std::string_view name);
// "a/b" for "a/b/c", and "" for "a".
std::string_view ParentPath(std::string_view path);
// "c" for "a/b/c".
std::string_view BaseName(std::string_view path);
// "a" for "a/b/c".
inline std::string_view TopName(std::string_view path) { return path.substr(0, path.find('/')); }
// Whether a path read from a file stays below its directory: no NUL, and no component that is
// empty, "." or "..".
bool StaysInside(std::string_view path);

// A path in a store.
struct Location {
  std::shared_ptr<Store> store;
  std::string path;

  Location operator/(std::string_view name) const { return {store, JoinPath(path, name)}; }
  Location Parent() const { return {store, std::string(ParentPath(path))}; }
  std::string Url() const { return store->Url(path); }
  // The URL, safe to put in a message.
  std::string Shown() const;
};

// The location as one word of a command that can be pasted into a shell.
std::string ShellWord(const Location& location);

// Turns what a user typed into a Location.
using StoreOpener = std::function<Location(const std::string& url)>;

// kInvalid for an hf:// path, which would lead into the cache of what was downloaded.
void CheckWritable(std::string_view url);

// Creates `directory` and its missing parents. They are durable after SyncAncestors.
void MakeDirectories(const Location& directory);

// Runs `create`, which makes something in `folder`, a path below `top`. Another writer that cleans
// up may have removed that folder while it was empty; then it is made again, though `top` never is.
void CreateIn(const Location& top, std::string_view folder, const std::function<void()>& create);

// Makes the name of `location` durable, and those of all its parents: whoever created them, a
// moment ago, may not have.
void SyncAncestors(const Location& location);

}  // namespace shardkeep
