//===- NetworkTransport.cpp - Peers that only a network reaches -----------===//

#include "runtime/proxy/NetworkTransport.h"
#include "runtime/net/Wire.h"
#include "runtime/proxy/Channel.h"
#include "runtime/proxy/NicChoice.h"
#include "runtime/proxy/Responder.h"

#include <algorithm>
#include <utility>

namespace symtile {
namespace {

using namespace proxy;

/// A silent peer is named before the kernel that waits for it gives up.
constexpr double ShareOfTimeout = 0.8;
constexpr Seconds MinConnectTimeout{10};
constexpr Seconds SpinBeforeSleep{30e-6};
constexpr const char *SetUpValue = "a peer's description of its network";

class Network final : public NetworkTransport {
public:
  explicit Network(NetworkMember given);

  bool exposes(abi::Arena arena, uint64_t bytes) const override {
    return arenas[arena].exposed >= bytes;
  }
  void expose(abi::Arena arena, MemoryRef memory, uint64_t bytes) override {
    learnKeys(arena, exchangeKeys(arena, std::move(memory), bytes));
  }

  void put(Remote to, const uint8_t *from, uint64_t bytes,
           bool wholeWords) override {
    copy(wholeWords ? Action::PutWords : Action::Put, to,
         const_cast<uint8_t *>(from), bytes);
  }
  void get(uint8_t *to, Remote from, uint64_t bytes) override {
    copy(Action::Get, from, to, bytes);
  }
  void update(const Update &update) override;
  void fence() override { ++fences; }

  void submit() override;
  bool poll() override;
  uint64_t unfinishedBatches() const override;
  void adoptThread() override {
    if (member.options.pinProxy)
      pinThread(choice.nearCpus, member.rank);
  }
  bool rest(Backoff &idle) override;

private:
  struct Arena {
    MemoryRef memory;
    /// How much of it every rank has tried to register.
    uint64_t exposed = 0;
    /// Why this rank's NICs reach no more of it.
    std::string refusal;
    std::array<net::Region, MaxRails> regions;
  };
  struct Peer {
    std::unique_ptr<Channel> channel;
    bool isActive = false;
  };

  std::vector<std::string> exchangeKeys(abi::Arena which, MemoryRef memory,
                                        uint64_t bytes);
  std::string registerMore(Arena &arena, uint64_t bytes);
  void learnKeys(abi::Arena arena, const std::vector<std::string> &all);
  void connect(uint32_t messageBytes);
  void awaitConnections();
  /// Both ends of a pair start from the same NIC, and pairs take turns.
  size_t nicFor(int peer, size_t rail, size_t rails) const {
    return (member.rank + peer + rail) % rails;
  }

  Channel &activate(int peer);
  Channel &channelFor(Remote remote, uint64_t bytes);
  void copy(Action action, Remote remote, uint8_t *local, uint64_t bytes);
  void receive(net::Link &link, std::string_view message);
  /// The first that has not finished, and a peer that holds it up, or -1.
  std::pair<uint64_t, int> oldestBatch() const;
  void noteAwaitedPeer(Seconds lap);

  // Memory outlives its regions, and those and the NICs outlive the links.
  const NetworkMember member;
  const uint8_t *const staging = member.ring->as<abi::Ring>()->staging;
  NicChoice choice = chooseNics(member);
  const bool offloads = choice.nics[0]->capabilities().offloads;
  std::array<net::Region, MaxRails> stagingRegions;
  std::array<Arena, abi::NumArenas> arenas;
  Responder responder;
  std::vector<Peer> peers;
  /// The peers whose channels may not be idle.
  std::vector<int> active;
  const net::Nic::Receiver receiver = std::bind_front(&Network::receive, this);

  WakingClock clock;
  Seconds sinceNoted{0};
  uint64_t batches = 0;
  uint64_t fences = 0;
  uint64_t commands = 0;
  /// Whether the last wake-up only moved part of a long transfer.
  bool isStreaming = false;
};

//===----------------------------------------------------------------------===//
// Setting up
//===----------------------------------------------------------------------===//

Network::Network(NetworkMember given)
    : member(std::move(given)),
      responder(member.device, *member.ring->as<abi::Ring>(), member.rank,
                [this](int peer, std::string reply) {
                  activate(peer).addReply(std::move(reply));
                }) {
  if (offloads && member.device.isHost())
    keepFromForks(*member.ring);
  for (size_t at = 0; at < choice.nics.size(); ++at)
    stagingRegions[at] = choice.nics[at]->registerMemory(
        {reinterpret_cast<uint64_t>(staging), sizeof(abi::Ring::staging),
         /*shared=*/false});
  std::vector<std::string> keys =
      exchangeKeys(abi::Uncached, member.heap, abi::ReservedBytes);
  bool anyStages = std::ranges::any_of(keys, &std::string::empty);
  connect(anyStages || !offloads ? LargeMessageBytes : SmallMessageBytes);
  learnKeys(abi::Uncached, keys);
}

/// Returns the new keys for each NIC, or nothing if the heap must be staged.
std::string Network::registerMore(Arena &arena, uint64_t bytes) {
  Device &device = member.device;
  if (!arena.refusal.empty() || !member.options.gpuDirect ||
      (!offloads && !device.isHost()))
    return "";
  net::Range range{arena.memory->address + arena.exposed, bytes - arena.exposed,
                   /*shared=*/true, /*onGpu=*/!device.isHost(),
                   std::bind_front(&Device::exportDmaBuf, &device)};
  std::vector<net::Region> regions;
  try {
    for (const auto &nic : choice.nics)
      regions.push_back(nic->registerMemory(range));
  } catch (const Error &error) {
    arena.refusal = error.what();
    return "";
  }
  std::string keys;
  for (size_t at = 0; at < regions.size(); ++at) {
    net::appendText(keys, regions[at].remote.pack());
    arena.regions[at].add(std::move(regions[at]));
  }
  return keys;
}

std::vector<std::string>
Network::exchangeKeys(abi::Arena which, MemoryRef memory, uint64_t bytes) {
  Arena &arena = arenas[which];
  responder.open(which, memory);
  arena.memory = std::move(memory);
  // A CPU's heap is mostly address space, which pinning would commit.
  uint64_t wanted = arena.memory->bytes;
  if (offloads && member.device.isHost())
    wanted = std::min(
        wanted, std::max(roundUp(bytes, HugePageBytes), 2 * arena.exposed));
  bool hadRefused = !arena.refusal.empty();
  std::string keys = registerMore(arena, wanted);
  arena.exposed = wanted;

  std::string value;
  net::appendText(value, hadRefused ? "" : arena.refusal);
  std::vector<std::string> all = member.allGather(value + keys);
  bool told = false;
  for (int rank = 0; std::string &each : all) {
    std::string refusal(net::Reader(each, SetUpValue).takeText());
    each.erase(0, sizeof(uint32_t) + refusal.size());
    if (!refusal.empty() && !std::exchange(told, true))
      announce(member, concat("staging the heap through host memory, since "
                              "rank ",
                              rank, " ", refusal));
    ++rank;
  }
  return all;
}

void Network::learnKeys(abi::Arena arena, const std::vector<std::string> &all) {
  for (int peer : member.peers) {
    std::vector<net::Extents> byNic;
    for (net::Reader reader(all[peer], SetUpValue); !reader.isAtEnd();)
      byNic.push_back(net::Extents::unpack(reader.takeText()));
    std::vector<Channel::Rail> &rails = peers[peer].channel->rails;
    for (size_t rail = 0; !byNic.empty() && rail < rails.size(); ++rail)
      rails[rail].arenas[arena].add(byNic.at(nicFor(peer, rail, rails.size())));
  }
}

void Network::connect(uint32_t messageBytes) {
  std::string own;
  for (const auto &nic : choice.nics)
    net::appendText(own, nic->address());
  std::vector<std::string> all = member.allGather(own);
  peers.resize(all.size());

  // This is the one exchange that grows as the square of the ranks.
  std::vector<std::vector<std::string_view>> addresses(all.size());
  std::vector<uint32_t> numbers(all.size() * choice.nics.size());
  for (int peer : member.peers) {
    for (net::Reader reader(all[peer], SetUpValue); !reader.isAtEnd();)
      addresses[peer].push_back(reader.takeText());
    size_t count = std::min(addresses[peer].size(), choice.nics.size());
    std::vector<Channel::Rail> rails;
    for (size_t rail = 0; rail < count; ++rail) {
      size_t nic = nicFor(peer, rail, count);
      auto link = choice.nics[nic]->createLink(
          {.peer = concat("rank ", peer),
           .tag = static_cast<uint64_t>(peer),
           .messageSlots = rail == 0 ? 2 * RequestWindow : 0,
           .messageBytes = messageBytes});
      numbers[nic * all.size() + peer] = link->number();
      rails.push_back({std::move(link), &stagingRegions[nic]});
    }
    peers[peer].channel =
        std::make_unique<Channel>(std::move(rails), staging, offloads);
  }
  std::vector<std::string> theirs =
      member.allGather({reinterpret_cast<const char *>(numbers.data()),
                        numbers.size() * sizeof(uint32_t)});

  for (int peer : member.peers) {
    std::vector<Channel::Rail> &rails = peers[peer].channel->rails;
    for (size_t rail = 0; rail < rails.size(); ++rail) {
      size_t nic = nicFor(peer, rail, rails.size());
      net::Reader reader(theirs[peer], SetUpValue);
      reader.takeBytes((nic * all.size() + member.rank) * sizeof(uint32_t));
      rails[rail].link->connect(addresses[peer][nic], reader.take<uint32_t>());
    }
  }
  awaitConnections();
  for (const auto &nic : choice.nics)
    nic->stopListening();
  // No rank may post before its peers can receive.
  member.allGather("");
}

void Network::awaitConnections() {
  Backoff backoff;
  for (int peer : member.peers) {
    for (const Channel::Rail &rail : peers[peer].channel->rails) {
      while (!rail.link->isConnected()) {
        if (!rail.link->failure().empty())
          throw Error(ErrorKind::Peer, rail.link->failure());
        if (backoff.elapsed() > std::max(member.timeout, MinConnectTimeout))
          throw Error(ErrorKind::Peer, "timed out connecting to rank ", peer,
                      " over ", choice.nics[0]->name());
        if (!poll())
          backoff.pause();
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// Taking operations
//===----------------------------------------------------------------------===//

Channel &Network::activate(int peer) {
  if (!std::exchange(peers[peer].isActive, true))
    active.push_back(peer);
  return *peers[peer].channel;
}

Channel &Network::channelFor(Remote remote, uint64_t bytes) {
  const MemoryRef &memory = arenas[remote.arena].memory;
  bool isPeer = remote.peer < std::ssize(peers) && peers[remote.peer].channel;
  remote.check(bytes, isPeer && memory ? memory->bytes : 0);
  return activate(remote.peer);
}

void Network::copy(Action action, Remote remote, uint8_t *local,
                   uint64_t bytes) {
  if (bytes == 0)
    return;
  Order order{remote.offset,
              static_cast<uint32_t>(bytes),
              action,
              static_cast<uint8_t>(remote.arena),
              0,
              false};
  channelFor(remote, bytes).addCopy({order, local, nullptr}, fences);
}

void Network::update(const Update &update) {
  update.checkAlignment();
  commands += !update.continues;
  Order order{update.word.offset,
              update.bytes,
              update.fetches ? Action::Atomic : Action::Signal,
              static_cast<uint8_t>(update.word.arena),
              static_cast<uint8_t>(update.op),
              false};
  bool compares = update.op == abi::AtomicOp::CompareExchange;
  channelFor(update.word, update.bytes)
      .addUpdate({order, update.operand, compares ? update.compare : nullptr},
                 commands);
}

void Network::submit() {
  for (int peer : active)
    if (Channel &channel = *peers[peer].channel; channel.isFilling())
      channel.endBatch(batches);
  ++batches;
}

//===----------------------------------------------------------------------===//
// Making progress
//===----------------------------------------------------------------------===//

void Network::receive(net::Link &link, std::string_view message) {
  int peer = static_cast<int>(link.options.tag);
  if (net::Reader(message, "a peer's message").take<MessageKind>() ==
      MessageKind::Request)
    responder.take(peer, message.substr(sizeof(MessageKind)));
  else
    activate(peer).takeReply(message.substr(sizeof(MessageKind)));
}

bool Network::poll() {
  bool any = false;
  for (const auto &nic : choice.nics)
    any |= nic->poll(receiver);
  isStreaming &= !any;
  responder.finish();
  if (active.empty())
    return any;
  Seconds lap = clock.lap();
  std::erase_if(active, [&](int rank) {
    Peer &peer = peers[rank];
    peer.channel->advance(lap, member.timeout * ShareOfTimeout);
    return !(peer.isActive = !peer.channel->isIdle());
  });
  noteAwaitedPeer(lap);
  return any;
}

/// Only a timeout asks, so the active peers are not searched on every lap.
void Network::noteAwaitedPeer(Seconds lap) {
  constexpr Seconds FreshFor{1e-3};
  sinceNoted += lap;
  if (!member.awaitedPeer ||
      (sinceNoted < FreshFor && !active.empty() && *member.awaitedPeer >= 0))
    return;
  sinceNoted = {};
  member.awaitedPeer->store(oldestBatch().second, std::memory_order_relaxed);
}

std::pair<uint64_t, int> Network::oldestBatch() const {
  std::pair oldest(batches, -1);
  for (int peer : active)
    if (std::optional<uint64_t> batch = peers[peer].channel->oldestBatch())
      oldest = std::min(oldest, {*batch, peer});
  return oldest;
}

uint64_t Network::unfinishedBatches() const {
  return batches - oldestBatch().first;
}

bool Network::rest(Backoff &idle) {
  if (offloads)
    return Transport::rest(idle);
  // TCP runs on the same cores, and a thread that yields is not woken for data.
  if (!isStreaming && idle.elapsed() < SpinBeforeSleep)
    return false;
  return isStreaming =
             choice.nics[0]->sleep(std::max(idle.nap(), SpinBeforeSleep));
}

} // namespace

std::unique_ptr<NetworkTransport> makeNetworkTransport(NetworkMember member) {
  return std::make_unique<Network>(std::move(member));
}

} // namespace symtile
