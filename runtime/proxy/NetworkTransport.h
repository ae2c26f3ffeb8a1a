//===- NetworkTransport.h - Peers that only a network reaches ---*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_PROXY_NETWORKTRANSPORT_H
#define SYMTILE_RUNTIME_PROXY_NETWORKTRANSPORT_H

#include "runtime/driver/Device.h"
#include "runtime/net/Options.h"
#include "runtime/net/Survey.h"
#include "runtime/proxy/Transport.h"

#include <atomic>

namespace symtile {

/// What a rank brings to the network.
struct NetworkMember {
  int rank;
  Device &device;
  /// An abi::Ring.
  MemoryRef ring;
  /// This rank's uncached arena.
  MemoryRef heap;
  /// Every rank that is not mapped. Each of them lists this one.
  std::vector<int> peers;
  NetworkOptions options;
  /// The numeric IPv4 or IPv6 address to listen on.
  std::string address = "127.0.0.1";
  /// A peer may leave work unanswered for nearly this long.
  Seconds timeout;
  /// Collective over the whole world: every rank's value. Only the job may see
  /// these, since they hold the tokens that admit a connection. Called only
  /// from `makeNetworkTransport` and `expose`, on their thread.
  std::function<std::vector<std::string>(const std::string &)> allGather;
  /// Unless given, that of this machine.
  std::optional<net::Survey> survey = {};
  /// If given, is kept at the peer that holds up the oldest unfinished batch,
  /// or at -1. Any thread may read it.
  std::atomic<int> *awaitedPeer = nullptr;
};

/// It also serves the peers, for as long as a Proxy drives it. So a rank must
/// keep its Proxy until all have left or the job has failed. Destroying it
/// waits for no peer. A lost peer makes it throw a Peer error with the rank.
class NetworkTransport : public Transport {
public:
  /// Whether `expose` has nothing to do. The same on every rank.
  virtual bool exposes(abi::Arena arena, uint64_t bytes) const = 0;
  /// Collective. Lets peers reach this rank's arena, and their NICs at least so
  /// many bytes of it. No Proxy may be running.
  virtual void expose(abi::Arena arena, MemoryRef memory, uint64_t bytes) = 0;
};

/// Collective.
std::unique_ptr<NetworkTransport> makeNetworkTransport(NetworkMember member);

} // namespace symtile

#endif // SYMTILE_RUNTIME_PROXY_NETWORKTRANSPORT_H
