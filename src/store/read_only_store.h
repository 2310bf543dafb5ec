// A base for a store that can only be read. Whatever would change it is kInvalid.

#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "store/store.h"

namespace shardkeep {

class ReadOnlyStore : public Store {
 public:
  void Put(const std::string& path, std::string_view /*contents*/, PutMode /*mode*/) final {
    Refuse(path);
  }
  std::unique_ptr<FileWriter> OpenWriter(const std::string& path, uint64_t /*bytes*/) final {
    Refuse(path);
  }
  bool Link(const std::string& /*from*/, const std::string& to) final { Refuse(to); }
  void Remove(const std::string& path) final { Refuse(path); }
  void RemoveAll(const std::string& path) final { Refuse(path); }
  void MakeDirectory(const std::string& path) final { Refuse(path); }
  void SyncDirectory(const std::string& path) final { Refuse(path); }
  Renames RenamesIn(const std::string& /*directory*/) final { return Renames::kNothing; }
  void MoveFile(const std::string& from, const std::string& /*to*/, PutMode /*mode*/) final {
    Refuse(from);
  }
  void Rename(const std::string& from, const std::string& /*to*/) final { Refuse(from); }
  bool CanExchange(const std::string& /*path*/) final { return false; }
  void Exchange(const std::string& a, const std::string& /*b*/) final { Refuse(a); }

 private:
  [[noreturn]] void Refuse(const std::string& path) const {
    Fail(ErrorCode::kInvalid, "{} can only be read", Printable(Url(path)));
  }
};

}  // namespace shardkeep
