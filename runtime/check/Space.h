//===- Space.h - The record of some memory ----------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_CHECK_SPACE_H
#define SYMTILE_RUNTIME_CHECK_SPACE_H

#include "runtime/check/History.h"
#include "runtime/check/Operation.h"
#include "runtime/check/Shadow.h"

#include <array>

namespace symtile::check {

/// Remembers what one access has made of the cells that it met.
struct Transitions {
  struct Entry {
    Ref<Cell> from, to;
    int owner = -1;
  };
  std::array<Entry, 4> entries;
  unsigned next = 0;
};

/// The symmetric heaps have one, and each launch has one for its local arrays:
/// there, no earlier launch can matter.
struct Space {
  /// Throws if the access races, and otherwise records it. Adds to `offered`
  /// what it acquires.
  void touch(const Attempt &attempt, Location location, uint64_t bytes,
             const Knowledge &released, Knowledge &offered,
             Transitions &transitions) {
    Range range{0, bytes};
    touch(attempt, location, {&range, 1}, released, offered, transitions);
  }
  /// The same for ranges of one array, of which the first is at `first`.
  void touch(const Attempt &attempt, Location first,
             std::span<const Range> ranges, const Knowledge &released,
             Knowledge &offered, Transitions &transitions);
  /// The first stretch of `range` that nothing has initialised, if any.
  Range findUninitialised(Location location, Range range, uint64_t arrayBytes);
  /// What the word's updates have passed on since it was written.
  Knowledge releasedAt(Location word);
  bool hasHistories(Location location, uint64_t bytes) const;
  void forget(Location location, uint64_t bytes);
  void forgetHistories(Location location, uint64_t bytes);

  uint32_t refs;
  Shadow shadow = {};
  /// By place.
  Map<uint64_t, History> histories = {};

private:
  /// The next cell of a span, in a range that goes on to the place `end`.
  Cell *change(Cell *cell, const Attempt &attempt, Location location,
               uint64_t bytes, uint64_t end, const Knowledge &released,
               Knowledge &offered, Transitions &transitions);
};

} // namespace symtile::check

#endif // SYMTILE_RUNTIME_CHECK_SPACE_H
