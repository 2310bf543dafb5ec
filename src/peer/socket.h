// TCP sockets whose every wait is bounded and open to interrupts. http_network.cc speaks HTTP over
// them. An address is "host:port", with brackets around an IPv6 host. All failures are kPeer.

#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/clock.h"

namespace shardkeep {

class Socket {
 public:
  // This machine's own host on the route to `address`. Nothing is sent.
  static std::string HostFacing(const std::string& address);
  // On a free port of `host` alone.
  static Socket Listen(const std::string& host);
  static Socket Connect(const std::string& address, double silence_s);

  ~Socket();
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&&) = delete;

  std::string address() const;

  // Waits for a connection. Nothing if it went away at once, or if Shut has been called.
  std::optional<Socket> Accept();
  // From any thread: ends the connection, or the listening, and so wakes whoever waits on it.
  void Shut() const;

  // Later calls fail once nothing has moved for `silence_s`, or once `total_s` have passed.
  void Limit(double silence_s, double total_s);

  // Each moves at least one byte. The end of the connection is a failure.
  size_t ReadSome(MutableBytes out);
  size_t WriteSome(Bytes bytes);

 private:
  explicit Socket(int fd);
  void Await(int16_t events);

  int fd_;
  double silence_s_;
  double total_s_;
  Stopwatch since_limit_;
};

}  // namespace shardkeep
