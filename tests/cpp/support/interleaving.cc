#include "support/interleaving.h"

#include <fmt/core.h>

#include <atomic>
#include <thread>
#include <utility>

namespace shardkeep {

// The system's time, plus all that this host has slept. So a host that waits for another gets
// impatient, however little that one has been allowed to run.
class Interleaving::HostClock final : public Clock {
 public:
  explicit HostClock(std::function<void()> give_way) : give_way_(std::move(give_way)) {}

  int64_t UnixNanos() const override {
    return Clock::UnixNanos() + static_cast<int64_t>(slept_s_ * kNanosPerSecond);
  }
  double SteadySeconds() const override { return slept_s_; }
  void Sleep(double seconds) override {
    slept_s_ += seconds;
    give_way_();
  }

 private:
  std::function<void()> give_way_;
  std::atomic<double> slept_s_ = 0;
};

// Some races need one host to stand still while another does a whole save, and some a quick change
// back and forth. So the seeds have stretches from 2 to 64 operations.
Interleaving::Interleaving(std::shared_ptr<Store> store, uint64_t seed)
    : store_(std::move(store)), random_(seed), mean_stretch_(uint64_t{2} << (random_() % 6)) {}

Interleaving::~Interleaving() = default;

void Interleaving::Add(Program program, HostView view, FaultPlan plan) {
  const size_t host = hosts_.size();
  auto clock = std::make_unique<HostClock>([this, host] { Pause(host, /*gives_way=*/true); });
  view.name = fmt::format("host{}:", host);
  view.clock = clock.get();
  plan.on_pause = [this, host] { Pause(host, /*gives_way=*/false); };
  hosts_.push_back({std::move(program), std::move(clock),
                    FaultyStore::Create(store_, std::move(plan), std::move(view))});
}

void Interleaving::Run() {
  ChooseNext();
  std::vector<std::jthread> threads;
  threads.reserve(hosts_.size());
  for (size_t host = 0; host < hosts_.size(); ++host) {
    threads.emplace_back([this, host] {
      Pause(host, /*gives_way=*/false);
      hosts_[host].program(hosts_[host].store);
      const std::lock_guard lock(mutex_);
      hosts_[host].has_ended = true;
      if (running_ == host) ChooseNext();
    });
  }
}

void Interleaving::Pause(size_t host, bool gives_way) {
  std::unique_lock lock(mutex_);
  const auto is_running = [&] { return running_ == host; };
  changed_.wait(lock, is_running);
  if (gives_way || random_() % mean_stretch_ == 0) ChooseNext();
  changed_.wait(lock, is_running);
}

void Interleaving::ChooseNext() {
  std::vector<size_t> ready;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    if (!hosts_[host].has_ended) ready.push_back(host);
  }
  if (!ready.empty()) running_ = ready[random_() % ready.size()];
  changed_.notify_all();
}

}  // namespace shardkeep
