//===- Strand.h - One block's place in the order of events ------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_CHECK_STRAND_H
#define SYMTILE_RUNTIME_CHECK_STRAND_H

#include "runtime/check/Bounds.h"
#include "runtime/check/Fabric.h"

#include <unordered_map>

namespace symtile::check {

/// One process's copies of its kernels' sites, in the region.
class Sites {
public:
  const Site &of(const abi::Site &site);
  const Site &ofHost(Act act, const std::string &line);

private:
  std::unordered_map<const abi::Site *, const Site *> inKernels;
  std::array<std::pair<const abi::Site *, const Site *>, 61> lately{};
  std::map<std::pair<Act, std::string>, const Site *> onHost;
};

/// What the blocks of one launch share.
struct Scene {
  Space &spaceOf(Location location) const {
    return location.isLocal() ? *local : ledger.heaps;
  }

  Ledger &ledger;
  Sites &sites;
  const Heaps &heaps;
  Bounds bounds;
  Fabric fabric;
  Ref<Origin> origin;
  Ref<Space> local;
  uint64_t blocks;
  /// How many of them are at the barrier.
  uint64_t atBarrier = 0;
};

/// Checks a block's ops, and carries out those that the kernel leaves to it.
class Strand {
public:
  enum class Outcome : uint8_t {
    Done,
    /// Done, but it only watched memory.
    Watched,
    Blocked,
    /// A wait that could end, if more signals were not worth waiting for.
    HeldBack,
  };

  Strand(Scene &scene, uint32_t block);

  /// Whether it only reads what nothing writes, and may. Such an op need not be
  /// performed, and this needs no lock.
  bool isHarmless(const Operation &op) const;
  /// Throws what it finds. An op that is not done has to be tried again.
  Outcome perform(const Operation &op, bool mayHoldBack);
  /// What keeps the block at `op`. With none, it goes round a loop.
  Deadlock::Stuck describeStall(const Operation &op);
  /// Lists what `op` would write. Returns false if the block must not go on.
  bool rehearse(const Operation &op, size_t stuck);

  const Knowledge &knowledge() const { return known; }
  bool isAtBarrier() const { return awaitedBarrier != 0; }

private:
  /// What an op has done since the block last released or learnt anything.
  struct Recent {
    Ref<Access> access;
    Transitions transitions;
  };

  Recent &recentAt(const Site &site, int peer);
  void checkBounds(const Operation &op, const Access &access) const;
  /// Checks bounds, and whether what it reads has a value.
  bool admit(const Operation &op, const Access &access);
  void touch(const Operation &op, Recent &recent);
  /// Ends the current stamp, which `known` then includes.
  void tick();

  /// A read or a write.
  void access(const Operation &op, Recent &recent);
  Outcome update(const Operation &op, Recent &recent);
  void openHistories(const Operation &op);
  Outcome wait(const Operation &op, Recent &recent, bool mayHoldBack);
  /// Null if the word has none.
  History *historyOf(const Piece &word);
  void quiet();
  Outcome barrier(const Site &site);

  Scene &scene;
  int rank;
  uint32_t block;
  Stamp stamp;
  Stamp fenced = 0;
  Knowledge known;
  const Site *lastRelease = nullptr, *lastWait = nullptr;
  std::vector<Recent> recents;
  /// The op at hand has been admitted before.
  bool isAdmitted = false;
  /// It has met uninitialised memory.
  bool isStopped = false;
  /// The number of the barrier that it is at, from 1, or zero.
  uint64_t awaitedBarrier = 0;
  /// What a loop has watched last.
  Ref<Access> watcher;
  Range watched{};
};

} // namespace symtile::check

#endif // SYMTILE_RUNTIME_CHECK_STRAND_H
