#include "peer/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"

namespace shardkeep {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

[[noreturn]] void FailSocket(std::string_view action, int number = errno) {
  Fail(ErrorCode::kPeer, "cannot {}: {}", action, std::generic_category().message(number));
}

AddressList LookUpAddress(std::string host, const std::string& port, int type) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo wanted{};
  wanted.ai_socktype = type;
  addrinfo* found = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found)) {
    Fail(ErrorCode::kPeer, "cannot look up {}: {}", Printable(host), gai_strerror(failure));
  }
  return {found, freeaddrinfo};
}

AddressList LookUpAddress(const std::string& address, int type) {
  const size_t colon = address.rfind(':');
  return LookUpAddress(address.substr(0, colon), address.substr(colon + 1), type);
}

bool WouldWait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Socket::Socket(int fd) : fd_(fd), silence_s_(HUGE_VAL), total_s_(HUGE_VAL) {
  if (fd < 0) FailSocket("open a socket");
  const int on = 1;
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  fcntl(fd, F_SETFL, O_NONBLOCK);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Socket::Socket(Socket&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)),
      silence_s_(other.silence_s_),
      total_s_(other.total_s_),
      since_limit_(other.since_limit_) {}

// A forked child may have the descriptor too, so closing it would not end the connection.
Socket::~Socket() {
  if (fd_ < 0) return;
  Shut();
  close(fd_);
}

void Socket::Shut() const { shutdown(fd_, SHUT_RDWR); }

std::string Socket::HostFacing(const std::string& address) {
  const AddressList list = LookUpAddress(address, SOCK_DGRAM);
  for (const addrinfo* each = list.get(); each != nullptr; each = each->ai_next) {
    const int fd = socket(each->ai_family, each->ai_socktype, 0);
    if (fd < 0) continue;
    const Socket probe(fd);
    if (connect(fd, each->ai_addr, each->ai_addrlen) != 0) continue;
    const std::string own = probe.address();
    return own.substr(0, own.rfind(':'));
  }
  Fail(ErrorCode::kPeer, "there is no route to {}", Printable(address));
}

Socket Socket::Listen(const std::string& host) {
  const AddressList list = LookUpAddress(host, "0", SOCK_STREAM);
  Socket made(socket(list->ai_family, list->ai_socktype, 0));
  if (bind(made.fd_, list->ai_addr, list->ai_addrlen) != 0 || listen(made.fd_, SOMAXCONN) != 0) {
    const int number = errno;
    FailSocket("listen on " + Printable(host), number);
  }
  return made;
}

Socket Socket::Connect(const std::string& address, double silence_s) {
  const AddressList list = LookUpAddress(address, SOCK_STREAM);
  Socket made(socket(list->ai_family, list->ai_socktype, 0));
  made.silence_s_ = silence_s;
  if (connect(made.fd_, list->ai_addr, list->ai_addrlen) == 0) return made;
  if (errno != EINPROGRESS && errno != EINTR) FailSocket("connect");
  made.Await(POLLOUT);
  int failure = 0;
  socklen_t size = sizeof(failure);
  getsockopt(made.fd_, SOL_SOCKET, SO_ERROR, &failure, &size);
  if (failure != 0) FailSocket("connect", failure);
  return made;
}

std::string Socket::address() const {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(fd_, own, &size) != 0 ||
      getnameinfo(own, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    FailSocket("tell this process's address");
  }
  return storage.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                       : fmt::format("{}:{}", host.data(), port.data());
}

std::optional<Socket> Socket::Accept() {
  Await(POLLIN);
  const int fd = accept(fd_, nullptr, nullptr);
  if (fd >= 0) return Socket(fd);
  // The connection stays in the queue until a descriptor is free.
  if (errno == EMFILE || errno == ENFILE) Clock::System().Sleep(0.05);
  return std::nullopt;
}

void Socket::Limit(double silence_s, double total_s) {
  silence_s_ = silence_s;
  total_s_ = total_s;
  since_limit_ = {};
}

void Socket::Await(int16_t events) {
  for (const Stopwatch silent;;) {
    CheckInterrupt();
    if (since_limit_.Seconds() > total_s_) {
      Fail(ErrorCode::kPeer, "one request took more than {}", HumanDuration(total_s_));
    }
    // First, since this process may itself have been stopped for long.
    pollfd wanted{fd_, events, 0};
    if (poll(&wanted, 1, kInterruptPeriod.count()) > 0) return;
    if (silent.Seconds() > silence_s_) {
      Fail(ErrorCode::kPeer, "it was silent for {}", HumanDuration(silence_s_));
    }
  }
}

size_t Socket::ReadSome(MutableBytes out) {
  for (;; Await(POLLIN)) {
    const ssize_t count = recv(fd_, out.data(), out.size(), 0);
    if (count > 0) return count;
    if (count == 0) Fail(ErrorCode::kPeer, "it closed the connection");
    if (!WouldWait()) FailSocket("receive");
  }
}

size_t Socket::WriteSome(Bytes bytes) {
  for (;; Await(POLLOUT)) {
    const ssize_t count = send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count > 0) return count;
    if (!WouldWait()) FailSocket("send");
  }
}

}  // namespace shardkeep
