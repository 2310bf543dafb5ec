// The Network between real processes. Boost.Beast reads and writes the headers, and a body goes
// straight between the socket and the caller's memory. docs/recovery.md has the measurements that
// chose it.
//
//   GET /<the name in hexadecimal>     200 or 206, with the bytes
//   Authorization: Bearer <secret>     401 without the secret, whatever else is asked
//   Range: bytes=<first>-<last>        404 for no such file, and 416 if it is too short
//                                      413 above kMaxPeerRequestBytes, and 503 for "not yet"
//
// Each request has a connection of its own, so an idle peer holds nothing here.

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>
#include <charconv>
#include <semaphore>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "peer/network.h"
#include "peer/socket.h"

namespace shardkeep {
namespace {

namespace http = boost::beast::http;

// Further connections wait in the kernel's queue.
constexpr int kMostConnections = 64;
// Room for the longest path, at two digits a byte.
constexpr uint32_t kMaxHttpHeaderBytes = 16 * kKiB;
// A peer sends its request at once. This is how long a stranger can hold a connection.
constexpr double kRequestSeconds = 2;
// A transfer that keeps moving may take this many times the patience in all.
constexpr double kLongestTransfer = 30;
// Small enough to be sent while it is still in the processor's cache.
constexpr uint64_t kSendBytes = 256 * kKiB;

// A Socket in the form that Beast takes. It throws, and so never sets an error code.
struct HttpStream {
  Socket& socket;

  template <typename Buffers, typename... Code>
  size_t read_some(const Buffers& buffers, Code&... code) {
    ((code = {}), ...);
    const boost::asio::mutable_buffer first = *boost::asio::buffer_sequence_begin(buffers);
    return socket.ReadSome({static_cast<std::byte*>(first.data()), first.size()});
  }

  template <typename Buffers, typename... Code>
  size_t write_some(const Buffers& buffers, Code&... code) {
    ((code = {}), ...);
    std::string joined(boost::asio::buffer_size(buffers), '\0');
    boost::asio::buffer_copy(boost::asio::buffer(joined), buffers);
    return socket.WriteSome(AsBytes(joined));
  }
};

// Leaves in `rest` what has been read beyond the header.
template <bool kIsRequest>
http::header<kIsRequest> ReadHttpHeader(Socket& socket, boost::beast::flat_buffer& rest) {
  HttpStream stream{socket};
  http::parser<kIsRequest, http::empty_body> parser;
  parser.header_limit(kMaxHttpHeaderBytes);
  parser.body_limit(kIsRequest ? 0 : kMaxPeerRequestBytes);
  boost::beast::error_code failure;
  http::read_header(stream, rest, parser, failure);
  if (failure) Fail(ErrorCode::kPeer, "what it sent cannot be read: {}", failure.message());
  return parser.release().base();
}

template <bool kIsRequest>
void WriteHttpHeader(Socket& socket, http::message<kIsRequest, http::empty_body>& message) {
  HttpStream stream{socket};
  message.keep_alive(false);
  http::write(stream, message);
}

template <typename Text>
std::string_view ViewOf(Text text) {
  return {text.data(), text.size()};
}

std::optional<uint64_t> WholeNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Only the one form that Fetch sends.
std::optional<PeerRequest::Range> ParseHttpRange(std::string_view text) {
  constexpr std::string_view kUnit = "bytes=";
  const size_t dash = text.find('-');
  if (!text.starts_with(kUnit) || dash == std::string_view::npos) return std::nullopt;
  const auto first = WholeNumber(text.substr(kUnit.size(), dash - kUnit.size()));
  const auto last = WholeNumber(text.substr(dash + 1));
  if (!first || !last || *last < *first || *last == UINT64_MAX) return std::nullopt;
  return PeerRequest::Range{*first, *last - *first + 1};
}

// In a time that does not tell how much of `given` is right.
bool IsSameSecret(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  unsigned differences = 0;
  for (size_t i = 0; i < secret.size(); ++i) differences |= given[i] ^ secret[i];
  return differences == 0;
}

class HttpListener final : public Listener {
 public:
  HttpListener(const std::string& host, const std::string& secret, Offers offers, double patience_s)
      : socket_(Socket::Listen(host)),
        address_(socket_.address()),
        authorization_("Bearer " + secret),
        offers_(std::move(offers)),
        patience_s_(patience_s) {
    threads_.Submit([this] { AcceptAll(); });
  }

  ~HttpListener() override { socket_.Shut(); }

  std::string address() const override { return address_; }

 private:
  struct Reply {
    http::status status;
    OfferedFile file;
    PeerRequest::Range range;
  };

  // Ends as `threads_` is destroyed.
  void AcceptAll() {
    for (;;) {
      auto permit = std::make_shared<Permit>(free_connections_);
      std::shared_ptr<Socket> connection;
      while (!connection) {
        if (auto accepted = socket_.Accept())
          connection = std::make_shared<Socket>(std::move(*accepted));
      }
      threads_.Submit([this, connection, permit] {
        try {
          Serve(*connection);
        } catch (const std::exception&) {
          connection->Shut();  // Which is how the peer learns of it.
        }
      });
    }
  }

  Reply Decide(const http::request_header<>& request) const {
    if (!IsSameSecret(ViewOf(request[http::field::authorization]), authorization_)) {
      return {http::status::unauthorized};
    }
    if (request.method() != http::verb::get) return {http::status::method_not_allowed};
    OfferedFile file;
    try {
      file = offers_(boost::algorithm::unhex(std::string(ViewOf(request.target()).substr(1))));
    } catch (const boost::algorithm::hex_decode_error&) {
      return {http::status::bad_request};
    } catch (const Error&) {
      return {http::status::not_found};
    }
    if (!file.reader) return {http::status::service_unavailable};
    const std::string_view asked = ViewOf(request[http::field::range]);
    const auto range = asked.empty() ? PeerRequest::Range{0, file.size} : ParseHttpRange(asked);
    if (!range) return {http::status::bad_request};
    if (range->size > kMaxPeerRequestBytes) return {http::status::payload_too_large};
    if (range->offset + range->size > file.size) return {http::status::range_not_satisfiable};
    return {asked.empty() ? http::status::ok : http::status::partial_content, file, *range};
  }

  void Serve(Socket& connection) const {
    boost::beast::flat_buffer rest;
    connection.Limit(kRequestSeconds, kRequestSeconds);
    const Reply reply = Decide(ReadHttpHeader<true>(connection, rest));
    connection.Limit(patience_s_, kLongestTransfer * patience_s_);

    const auto [offset, size] = reply.range;
    http::response<http::empty_body> response(reply.status, /*version=*/11);
    response.content_length(size);
    if (reply.status == http::status::partial_content) {
      response.set(http::field::content_range,
                   fmt::format("bytes {}-{}/{}", offset, offset + size - 1, reply.file.size));
    }
    WriteHttpHeader(connection, response);

    thread_local Buffer space;
    for (uint64_t done = 0; done < size;) {
      MutableBytes part = space.Reserve(std::min(size - done, kSendBytes));
      reply.file.reader->ReadInto(offset + done, part);
      done += part.size();
      while (!part.empty()) part = part.subspan(connection.WriteSome(part));
    }
  }

  Socket socket_;
  std::string address_;
  std::string authorization_;
  Offers offers_;
  double patience_s_;
  std::counting_semaphore<> free_connections_{kMostConnections};
  ThreadPool threads_{kMostConnections + 1};  // Last, so that they stop first.
};

class Http final : public Network {
 public:
  explicit Http(NetworkOptions options) : options_(std::move(options)) {}

  std::unique_ptr<Listener> Listen(const std::string& secret, Offers offers) override {
    const std::string host = options_.own_address.empty() ? Socket::HostFacing(options_.coordinator)
                                                          : options_.own_address;
    return std::make_unique<HttpListener>(host, secret, std::move(offers), patience_s());
  }

  bool Fetch(const PeerRequest& request) override {
    Socket connection = Socket::Connect(request.address, patience_s());
    connection.Limit(patience_s(), kLongestTransfer * patience_s());
    Ask(connection, request);

    boost::beast::flat_buffer rest;
    const http::response_header<> response = ReadHttpHeader<false>(connection, rest);
    const http::status status = response.result();
    if (status == http::status::service_unavailable) return false;
    if (status == http::status::not_found) Fail(ErrorCode::kNotFound, "it has no such file");
    if (status == http::status::range_not_satisfiable) {
      Fail(ErrorCode::kCorrupt, "its file is too short");
    }
    const auto size = WholeNumber(ViewOf(response[http::field::content_length]));
    const bool fits = request.range
                          ? status == http::status::partial_content && size == request.range->size
                          : status == http::status::ok && size && *size <= kMaxPeerRequestBytes;
    if (!fits) Fail(ErrorCode::kPeer, "it answered with status {}", response.result_int());

    for (MutableBytes part : request.place(*size)) {
      const size_t early =
          boost::asio::buffer_copy(boost::asio::buffer(part.data(), part.size()), rest.data());
      rest.consume(early);
      part = part.subspan(early);
      while (!part.empty()) part = part.subspan(connection.ReadSome(part));
    }
    return true;
  }

  double patience_s() const override { return options_.patience_s; }

 private:
  static void Ask(Socket& connection, const PeerRequest& request) {
    http::request<http::empty_body> message(
        http::verb::get, fmt::format("/{}", boost::algorithm::hex(request.name)), /*version=*/11);
    message.set(http::field::host, request.address);
    message.set(http::field::authorization, "Bearer " + request.secret);
    if (const auto& range = request.range) {
      message.set(http::field::range,
                  fmt::format("bytes={}-{}", range->offset, range->offset + range->size - 1));
    }
    WriteHttpHeader(connection, message);
  }

  NetworkOptions options_;
};

}  // namespace

std::shared_ptr<Network> HttpNetwork(NetworkOptions options) {
  if (!(options.patience_s > 0)) {
    Fail(ErrorCode::kInvalid, "the time to wait for a peer must be positive, not {} s",
         options.patience_s);
  }
  return std::make_shared<Http>(std::move(options));
}

}  // namespace shardkeep
