//===- Context.h - Where kernels are launched -------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_CONTEXT_H
#define SYMTILE_RUNTIME_WORLD_CONTEXT_H

#include "runtime/Error.h"
#include "runtime/Waiting.h"
#include "runtime/check/Checker.h"
#include "runtime/driver/Device.h"
#include "runtime/driver/Tracer.h"
#include "runtime/world/LocalPool.h"
#include "runtime/world/Reports.h"

namespace symtile {

inline constexpr Seconds DefaultTimeout{60};

/// Replaces the function that device prints go to, which is at first one that
/// writes to standard output.
void setPrinter(void (*print)(const std::string &lines));

/// A device together with the State and Mailbox that kernels on it are given.
/// By itself it serves launches outside a world; a World is one with peers.
class Context {
public:
  Context(std::string target, Device &device, Seconds timeout);
  virtual ~Context() = default;

  /// The hidden first parameter of every kernel.
  uint64_t stateAddress() const { return stateMemory->address; }
  /// Where work goes unless the caller has a stream of its own.
  Stream stream() const { return ownStream.get(); }

  virtual bool isWorld() const { return false; }
  /// Whether some peer is reached through the command ring.
  bool usesProxy() const { return state->ring != 0; }
  /// Whether kernels run under the race checker, and must be built for it.
  bool isChecked() const { return checker != nullptr; }
  /// Whether kernels must be built to log what they do.
  bool isTraced() const { return tracer && !checker; }
  uint64_t arenaBase(abi::Arena arena) const { return state->arenaBase[arena]; }
  /// The arena that holds `address`, or NumArenas.
  abi::Arena arenaOf(uint64_t address) const {
    for (abi::Arena arena : {abi::Uncached, abi::Cached})
      if (address - state->arenaBase[arena] < state->arenaBytes[arena])
        return arena;
    return abi::NumArenas;
  }

  virtual const Kernel &load(const CodeObject &code);
  /// Says that the caller is preparing a kernel, until the result is dropped.
  virtual std::shared_ptr<void> announceCompiling() { return nullptr; }
  uint64_t blockBudget(const Kernel &kernel) const {
    return checker ? checker->blockBudget() : kernel.parallelBlocks(sharers);
  }
  /// This rank's part of the compute units, if other ranks share its GPU. While
  /// none has more waiting blocks than that, some units stay wholly free.
  std::optional<uint64_t> unitShare() const {
    if (sharers < 2 || device.isHost())
      return std::nullopt;
    return std::max<uint64_t>(1, device.unitsForWaiting() / sharers);
  }
  /// Reports on earlier kernels first.
  void launch(const Kernel &kernel, Grid grid, const Parameters &parameters,
              Stream stream);

  /// Prints what kernels have printed, and throws what they have reported.
  virtual void report();
  void flushPrints();
  /// Throws a misuse that has arrived, if any, without waiting.
  void throwMisuse();
  /// Waits for `stream` and any other that was launched on, then reports.
  void synchronize(Stream stream);

  MemoryRef allocateLocal(uint64_t bytes, Stream stream) {
    MemoryRef memory = pool->allocate(bytes, stream);
    return checker ? checker->adopt(memory, /*isInitialised=*/false) : memory;
  }
  /// Copies after the stream's earlier work, and waits for the copy.
  void copyNow(uint64_t to, uint64_t from, uint64_t bytes, Stream stream);
  /// Tells the race checker, if any, of a copy that the program asks for.
  virtual void checkCopy(uint64_t to, uint64_t from, uint64_t bytes) {}
  /// Repeats `element` over a range, and waits for that.
  void fillNow(uint64_t to, uint64_t bytes, std::string_view element,
               Stream stream);

  const std::string target;
  Device &device;
  const Seconds timeout;

protected:
  virtual void submit(const Kernel &kernel, const Launch &launch);
  void waitForLaunches();
  /// Called once kernels have ended, for what they may have left under way.
  virtual void finishLaunches() {}
  /// Copies part of `state` to the device.
  void upload(size_t offset, size_t bytes);

  Error describeFault(const abi::Record &fault,
                      const std::string &aboutPeers) const;
  /// "rank 3" in a world.
  virtual std::string name() const { return "a kernel"; }

  /// The host's copy, which kernels do not update.
  std::unique_ptr<abi::State> state;
  uint32_t sharers = 1;
  std::shared_ptr<void> ownStream;
  Reports reports;
  MemoryRef stateMemory;
  std::unique_ptr<Tracer> tracer;
  /// Only in a world.
  std::unique_ptr<check::Checker> checker;
  /// The latest kernel that communicates to be launched, or to be refused.
  std::atomic<const Kernel *> lastToCommunicate = nullptr;

private:
  void noteStream(Stream stream);
  void waitFor(Stream stream);

  std::shared_ptr<LocalPool> pool;
  std::mutex streamsMutex;
  std::vector<Stream> otherStreams;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_CONTEXT_H
