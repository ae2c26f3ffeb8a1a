//===- World.h - One rank's view of its world -------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_WORLD_H
#define SYMTILE_RUNTIME_WORLD_WORLD_H

#include "runtime/proxy/MappedTransport.h"
#include "runtime/proxy/Proxy.h"
#include "runtime/world/Context.h"
#include "runtime/world/Heap.h"
#include "runtime/world/Job.h"
#include "runtime/world/Monitor.h"

namespace symtile {

struct WorldOptions {
  std::string target = "cpu";
  /// Unless given, ranks are dealt round the devices.
  std::optional<int> device;
  Seconds timeout = DefaultTimeout;
  /// Of each arena. Unless given, the device chooses.
  std::optional<uint64_t> heapBytes;
  /// If nonzero, only peers in the same group of this many consecutive ranks
  /// are mapped.
  int mappedGroup = 0;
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

  /// Collective. Throws, on all ranks, unless they give the same `operation`.
  std::vector<std::string> allGather(const std::string &operation,
                                     const std::string &value);

  /// `message` is a sentence that names the rank.
  void fail(const std::string &message);

  /// Waits for this rank's kernels, but for no peer. Then throws what those
  /// kernels reported, if nothing has yet.
  void close();
  bool isClosed() const { return closed; }
  /// Whether a peer in another process may still use memory that would go with
  /// this one.
  bool isNeeded() const;

  bool isWorld() const override { return true; }
  void report() override;
  const Kernel &load(const CodeObject &code) override;
  std::shared_ptr<void> announceCompiling() override;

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
  void reclaim(const std::vector<std::string> &announced);
  void shutDown();

  void watch();
  Error ownFault() const;
  void throwOwnFault();
  void requireOpen() const;
  std::string name() const override;
  void submit(const Kernel &kernel, const Launch &launch) override;

  std::shared_ptr<Job> job;
  uint64_t capacity = 0;
  uint64_t collectives = 0;
  bool closed = false;
  std::atomic<bool> faultThrown = false;
  /// Only the monitor's thread uses this.
  bool faultSeen = false;
  /// Null unless this rank is a thread beside others on a GPU.
  Turnstile *turnstile = nullptr;
  std::shared_ptr<void> holdOnFrees;

  PeerArenas arenas;
  Heap heaps[abi::NumArenas];
  std::shared_ptr<Drops> drops = std::make_shared<Drops>();
  /// How many ranks have announced each dropped block.
  std::map<uint64_t, int> dropCounts;

  MemoryRef ring;
  std::unique_ptr<Proxy> proxy;
  std::unique_ptr<Monitor> monitor;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_WORLD_H
