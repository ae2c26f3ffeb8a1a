//===- Protocol.h - What engines say to each other --------------*- C++ -*-===//
//
// The engine that starts a transfer dials the one that owns the memory, and
// these messages travel on that channel. Data never does.
//
// The owner pings, and serves a guest only for the timeout after the last ping
// that came back. So a guest that has heard no ping for that long knows that
// nothing it sent can land any more, even if the owner is only stopped. Over
// TCP, an owner stopped within a turn still finishes that turn's reading.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_IO_PROTOCOL_H
#define SYMTILE_RUNTIME_IO_PROTOCOL_H

#include "runtime/io/Hardware.h"
#include "runtime/link/Channel.h"
#include "runtime/link/Message.h"

namespace symtile::io {

inline constexpr uint64_t ProtocolVersion = 1;
/// How long chunks of a transfer that must stop may take to drain. After that
/// their links are cut, and other transfers send their chunks again.
inline constexpr Seconds Grace{0.1};

/// Each is followed by the fields in its comment.
enum class Request {
  Hello,   ///< version, name, timeout, has RDMA, has TCP, Whereabouts
  Pong,    ///< the ping's stamp
  Link,    ///< rail, generation, address, number
  Cut,     ///< rail, generation
  Open,    ///< token, whether it needs the extents
  Release, ///< token; nothing is in flight, and nothing will be
  Stage,   ///< slot, token, whether into the slot, spans
  Notify,  ///< id, token, message
  Count,
};

/// A `problem` is empty for success, and otherwise nothing follows it.
enum class Reply {
  Welcome, ///< problem, timeout, fabric, NICs, Whereabouts, latch
  Ping,    ///< stamp
  Linked,  ///< rail, generation, problem, address, number
  Severed, ///< rail, generation, whether unasked; the owner's end is gone
  Opened,  ///< token, problem, Terms
  Revoked, ///< token, reason
  Staged,  ///< slot, problem
  Noted,   ///< id, problem
  Count,
};

/// The one problem that lasts: its token will never be served again.
inline constexpr const char *Stale =
    "the descriptor is stale: its memory was deregistered, or its offer has "
    "expired or ended";

inline uint64_t toWire(Seconds duration) {
  return static_cast<uint64_t>(std::clamp(duration.count(), 0.0, 1e9) * 1e6);
}
inline Seconds takeSeconds(link::Reader &reader) {
  return Seconds(reader.number() * 1e-6);
}

void putSpans(link::Writer &writer, std::span<const Span> spans);
/// None is empty, and all lie within `limit` bytes.
std::vector<Span> takeSpans(link::Reader &reader, uint64_t limit);

/// Where an engine runs. All is empty if it takes no part in direct copies.
struct Whereabouts {
  static Whereabouts here();
  static Whereabouts take(link::Reader &reader);
  void put(link::Writer &writer) const;

  bool sharesNode(const Whereabouts &other) const {
    return !node.empty() && node == other.node;
  }
  bool sharesProcess(const Whereabouts &other) const {
    return !mark.empty() && mark == other.mark && pid == other.pid;
  }

  std::string node;
  std::string pidNamespace;
  uint64_t pid = 0;
  /// Random bytes at that address, which tell the process from a later one.
  std::string mark;
  uint64_t markAddress = 0;
};

/// How a guest reaches the memory behind a token.
struct Terms {
  static Terms take(link::Reader &reader, size_t nics);
  void put(link::Writer &writer) const;

  bool writable = false;
  /// What is left of it, for an offer.
  std::optional<Seconds> lease;
  /// Of the whole registration, which `serial` names.
  uint64_t bytes = 0;
  uint64_t serial = 0;
  std::vector<Span> spans;

  /// For each NIC: the registration, or the slots if it is `staged`. A guest on
  /// the same node gets none until it asks.
  std::vector<net::Extents> extents;
  bool staged = false;

  // For a guest on the same node.
  uint64_t address = 0;
  std::optional<Platform> platform;
  uint64_t ordinal = 0;
  /// Names the GPU allocation to other processes, if its driver can.
  std::string handle;
  uint64_t allocation = 0;
  uint64_t allocationBytes = 0;
};

} // namespace symtile::io

#endif // SYMTILE_RUNTIME_IO_PROTOCOL_H
