//===- Cell.h - The accesses that a byte has to remember --------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_CHECK_CELL_H
#define SYMTILE_RUNTIME_CHECK_CELL_H

#include "runtime/check/Access.h"

namespace symtile::check {

/// Accesses that nothing has yet been seen to follow, the latest first.
class Chain {
public:
  /// Leaves out those that the new one stands for.
  Chain with(const Attempt &attempt, int owner) const;
  const Access *firstUnordered(const Attempt &attempt, int owner) const;
  /// Whether the attempt follows some poll here.
  bool hasPollBefore(const Attempt &attempt, int owner) const;
  const Access *latest() const { return head ? head->access.get() : nullptr; }

  bool operator==(const Chain &) const = default;

private:
  struct Link {
    ~Link();

    uint32_t refs;
    uint32_t length;
    /// The length at which the whole chain is weeded again.
    uint32_t limit;
    /// The rank of all the accesses from here on, or -1.
    int onlyRank;
    Ref<Access> access;
    Ref<Link> next;
    std::pair<int, Stamp> askedBy = {};
    bool precedesAsker = false;
  };

  static Ref<Link> link(Ref<Access> access, Ref<Link> next, uint32_t limit);
  static bool isAllOver(const Link &link, const Knowledge &known);
  static bool precedes(Link &link, const Origin &launch, int owner);
  static Ref<Link> weeded(const Ref<Link> &chain, const Attempt &attempt,
                          int owner);

  Ref<Link> head;
};

/// Shared by all the bytes that have had the same history, which stays as it
/// is while any others share it.
struct Cell {
  /// An earlier access that the attempt races with, if any. `cell` may be null.
  static const Access *findRace(const Cell *cell, const Attempt &attempt,
                                int owner);
  /// `released` is what an update passes on.
  static Ref<Cell> after(Cell *cell, const Attempt &attempt, int owner,
                         const Knowledge &released);

  /// Records an access that tallies, in place.
  void tally(const Ref<Access> &access, int owner);
  /// Must come before any use of `updates` or `released`.
  void settle(int owner);

  uint32_t refs;
  /// It has been written, or was found to be initialised.
  bool hasValue = false;
  Ref<Access> write = {};
  // Since that write:
  Chain reads = {};
  /// Reads that updates may overlap: volatile loads, and the host's copies.
  Chain looks = {};
  /// Those that a put of one word may overlap too. In one chain with the looks,
  /// a wait would stand for a look that races with more.
  Chain waits = {};
  Chain updates = {};
  /// What the updates have released.
  Knowledge released = {};
  /// Later updates, the earliest first, that those two have yet to take in.
  /// They cannot race with each other, so most are never looked at again.
  Vector<Ref<Access>> tallies = {};
};

} // namespace symtile::check

#endif // SYMTILE_RUNTIME_CHECK_CELL_H
