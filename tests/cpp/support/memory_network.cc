#include "support/memory_network.h"

#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/error.h"

namespace shardkeep {
namespace {

class InMemory final : public Network {
 public:
  InMemory(std::function<void(const PeerRequest&)> before_fetch, double patience_s)
      : before_fetch_(std::move(before_fetch)), patience_s_(patience_s) {}

  std::unique_ptr<Listener> Listen(const std::string& secret, Offers offers) override {
    const std::lock_guard lock(mutex_);
    const size_t n = servers_.size();
    std::string address = fmt::format("10.0.{}.{}:{}", n / 256, n % 256, 32768 + n * 7919 % 28232);
    const auto server = servers_[address] = std::make_shared<Server>();
    server->secret = secret;
    server->offers = std::move(offers);
    return std::make_unique<Handle>(std::move(address), server);
  }

  bool Fetch(const PeerRequest& request) override {
    if (before_fetch_) before_fetch_(request);
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Server> server = servers_.at(request.address);
    lock.unlock();
    const std::shared_lock in_use(server->mutex);
    if (!server->offers) Fail(ErrorCode::kPeer, "the connection was refused");
    SK_CHECK(request.secret == server->secret);
    try {
      const OfferedFile file = server->offers(request.name);
      if (!file.reader) return false;
      const auto [offset, size] = request.range.value_or(PeerRequest::Range{0, file.size});
      if (offset + size > file.size) Fail(ErrorCode::kCorrupt, "its file is too short");
      file.reader->Read(offset, request.place(size));
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kStorage) throw;
      Fail(ErrorCode::kPeer, "it closed the connection");
    }
  }

  double patience_s() const override { return patience_s_; }

 private:
  struct Server {
    std::shared_mutex mutex;
    std::string secret;
    Offers offers;
  };

  class Handle final : public Listener {
   public:
    Handle(std::string address, std::shared_ptr<Server> server)
        : address_(std::move(address)), server_(std::move(server)) {}
    ~Handle() override {
      const std::lock_guard lock(server_->mutex);
      server_->offers = nullptr;
    }
    std::string address() const override { return address_; }

   private:
    std::string address_;
    std::shared_ptr<Server> server_;
  };

  std::function<void(const PeerRequest&)> before_fetch_;
  double patience_s_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Server>> servers_;
};

}  // namespace

std::shared_ptr<Network> MemoryNetwork(std::function<void(const PeerRequest&)> before_fetch,
                                       double patience_s) {
  return std::make_shared<InMemory>(std::move(before_fetch), patience_s);
}

}  // namespace shardkeep
