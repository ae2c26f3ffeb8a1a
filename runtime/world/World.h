//===- World.h - One rank's view of its world -------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_WORLD_H
#define SYMTILE_RUNTIME_WORLD_WORLD_H

#include "runtime/proxy/MappedTransport.h"
#include "runtime/proxy/NetworkTransport.h"
#include "runtime/proxy/Proxy.h"
#include "runtime/world/Binding.h"
#include "runtime/world/Context.h"
#include "runtime/world/Heap.h"
#include "runtime/world/Monitor.h"
#include "runtime/world/Rendezvous.h"

namespace symtile {

struct WorldOptions {
  std::string target = "cpu";
  /// Unless given, the ranks of a machine are dealt round its devices.
  std::optional<int> device;
  Seconds timeout = DefaultTimeout;
  /// Of each arena. Unless given, the device chooses.
  std::optional<uint64_t> heapBytes;
  /// If nonzero, only those peers of the node are mapped that are in the same
  /// group of this many consecutive ranks.
  int mappedGroup = 0;
  /// Needs a CPU target, and every peer mapped.
  std::optional<check::Options> check = std::nullopt;
  NetworkOptions network = NetworkOptions::fromEnvironment();
};

/// Methods marked collective must be called by every rank, in the same order.
class World final : public Context {
public:
  /// Collective.
  World(std::shared_ptr<Job> job, int rank, const WorldOptions &options);
  ~World() override;

  int rank() const { return state->rank; }
  int size() const { return state->worldSize; }
  uint64_t heapBytes() const { return capacity; }

  struct Request {
    /// Ranks must give the same text, which errors quote.
    std::string description;
    uint64_t bytes = 0;
    abi::Arena arena = abi::Uncached;
    /// To repeat over the block; empty for none.
    std::string element;
    /// Or host memory to copy into it.
    const void *contents = nullptr;
  };
  /// Collective. The block is at the same offset, and filled, on every rank.
  /// It is reused once every rank has dropped it.
  MemoryRef allocate(const Request &request, Stream stream);

  /// Where this rank reaches `peer`'s copy of a symmetric address.
  uint64_t peerAddress(uint64_t address, int peer) const;
  /// A range of the heap on `peer`, or null if this rank cannot reach it. It
  /// keeps the mapping alive, but no block allocated.
  MemoryRef peerMemory(uint64_t address, uint64_t bytes, int peer) const;

  /// Collective. Throws, on all ranks, unless they give the same `operation`.
  std::vector<std::string> allGather(const std::string &operation,
                                     const std::string &value);

  /// Points the device library in a loaded module at this rank. `module` is a
  /// hipModule_t, a CUmodule or what dlopen returned. Returns false if it has
  /// no `global`. Throws if the library is for another arch or version, or the
  /// module still serves another rank.
  bool bindModule(void *module, const std::string &global);
  /// For code that has no module's handle. See Binding::bindGlobals.
  void bindGlobals(uint64_t address, uint64_t build) {
    binding.bindGlobals(address, build);
  }
  /// The State's address, for a caller that writes a module's global itself.
  uint64_t lendState() { return binding.lend(); }
  /// Waits until loading code could not stall the ranks beside this one, which
  /// may stay so only while the result is held.
  std::unique_lock<std::mutex> makeWayForLoad();

  /// `message` is a sentence that names the rank.
  void fail(const std::string &message);
  /// The same, unless the race checker finds a likelier cause meanwhile.
  void failAfterChecking(const std::string &message);
  std::optional<Job::Failure> failure() const { return job->failure(); }

  /// Waits for this rank's kernels, but for no peer. Then throws what those
  /// kernels reported, if nothing has yet.
  void close();
  bool isClosed() const { return closed; }
  /// Of a closed world: whether a peer may still use memory that would go with
  /// this process, or that it serves. Once none can, this lets go of it.
  bool isNeeded();

  /// Closes this world, whatever happens, and meets the other ranks that call
  /// this within the timeout.
  Regrouped shrink(int atLeast);
  /// Numbered from 0, in the order of their first ranks.
  int nodeOf(int peer) const { return job->roster.ranks[peer].node; }
  std::string hostOf(int peer) const { return job->hostOf(peer); }

  bool isWorld() const override { return true; }
  void report() override;
  const Kernel &load(const CodeObject &code) override;
  std::shared_ptr<void> announceCompiling() override;
  void checkCopy(uint64_t to, uint64_t from, uint64_t bytes) override;

  /// For tests of counters that pass a power of two. No kernel may be running.
  void presetTickets(uint64_t ticket);
  /// Likewise, and collective.
  void presetBarrierEpoch(uint64_t epoch);
  uint64_t outstandingTickets();

private:
  /// The places of the blocks that this rank has dropped and not yet announced.
  struct Drops {
    std::mutex mutex;
    std::vector<uint64_t> places;
  };

  std::vector<std::string> setUp(const std::string &value);
  void agree(const WorldOptions &options);
  void openArena(abi::Arena arena);
  void startProxy();
  std::unique_ptr<Transport> joinNetwork();
  void finishKernels();
  void shutDown();
  void letGo();
  void requireOpen() const;
  std::string name() const override;

  // Allocation.cpp
  void reclaim(const std::vector<std::string> &announced);

  // Checking.cpp
  void startChecker(const check::Options &options);
  /// Whatever `work` throws fails the world.
  void failIfThrown(const std::function<void()> &work);
  void submitChecked(const Kernel &kernel, const Launch &launch);

  // Failure.cpp
  void watch();
  /// For the text of a timeout; may be empty.
  std::string aboutProxy() const;
  Error ownFault() const;
  void throwOwnFault();
  /// Throws this rank's fault, or else the world's failure and `operation`.
  void reportDuring(const std::string &operation);

  // Launching.cpp
  void submit(const Kernel &kernel, const Launch &launch) override;
  void finishLaunches() override;
  uint64_t nextTicket();

  std::shared_ptr<Job> job;
  uint64_t capacity = 0;
  uint64_t collectives = 0;
  bool closed = false;
  /// Whether peers reach this rank through its proxy, which must then run for
  /// as long as they may.
  bool servesPeers = false;
  std::atomic<bool> faultThrown = false;
  /// Only the monitor's thread uses this.
  bool faultSeen = false;
  /// Null unless this rank is a thread beside others on a GPU.
  Turnstile *turnstile = nullptr;
  std::shared_ptr<void> holdOnFrees;
  Binding binding{device, stateMemory};

  PeerArenas arenas;
  Heap heaps[abi::NumArenas];
  std::shared_ptr<Drops> drops = std::make_shared<Drops>();
  /// How many ranks have announced each dropped block.
  std::map<uint64_t, int> dropCounts;

  MemoryRef ring;
  /// Whose answer the proxy has awaited longest, or -1.
  std::atomic<int> awaitedPeer = -1;
  std::unique_ptr<Proxy> proxy;
  const NetworkOptions networkOptions;
  /// The proxy's transport, if it serves peers.
  NetworkTransport *network = nullptr;
  std::unique_ptr<Monitor> monitor;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_WORLD_H
