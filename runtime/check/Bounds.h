//===- Bounds.h - Where an address leads, and whether it may ----*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_CHECK_BOUNDS_H
#define SYMTILE_RUNTIME_CHECK_BOUNDS_H

#include "runtime/check/Access.h"
#include "runtime/check/Allocations.h"
#include "runtime/driver/Device.h"

namespace symtile::check {

/// Every rank's arenas, as this process has them mapped. For one thread at a
/// time.
class Heaps {
public:
  explicit Heaps(const abi::State &state);
  Location locate(uint64_t address) const {
    if (address - last.address >= last.bytes)
      last = around(address);
    return last.start + (address - last.address);
  }
  /// This rank's own copy of a location.
  uint64_t ownAddress(Location location) const;
  /// The rank whose copy of `array` lies nearest to a stray address, and how
  /// far into that copy the address is.
  std::pair<int, int64_t> nearestCopy(uint64_t array, uint64_t address) const;

private:
  struct Arena : Range {
    Location start;
  };

  /// An arena, or the gap between two.
  Arena around(uint64_t address) const;

  const abi::State &state;
  std::vector<Arena> arenas;
  mutable Arena last{};
};

/// What one launch may touch.
class Bounds {
public:
  Bounds(const Heaps &heaps, Allocations &allocations,
         const Parameters &parameters);

  /// What is wrong with touching a range, as the end of a sentence, or nothing.
  std::string object(const abi::Site &site, Range range) const;
  /// A quicker test, which may fail for what is allowed, of a range and so of
  /// all its parts.
  bool surelyAllows(const abi::Site &site, Range range) const;
  /// Whether the site's array is local, and nothing in this launch writes it.
  bool isConstant(const abi::Site &site);
  /// Where a report should say that an address leads, however far it strays.
  Location intendedBy(const abi::Site &site, uint64_t address) const;
  /// The Location::offset from which reports count a site's elements.
  uint64_t baseOf(const abi::Site &site) const;
  /// The size of the site's array, or the most that can be if none is known.
  uint64_t bytesOf(const abi::Site &site) const;
  /// Whether a local address is in an array that this rank's world allocated.
  bool isInOwnArray(uint64_t address) const {
    return allocations.find(address).has_value();
  }

private:
  struct Argument : Range {
    uint64_t pointer;
    bool isFreed;
    std::optional<bool> isConstant = std::nullopt;
  };

  std::string objectToPointer(Location location, Range own) const;

  const Heaps &heaps;
  Allocations &allocations;
  std::vector<Argument> arguments;
};

} // namespace symtile::check

#endif // SYMTILE_RUNTIME_CHECK_BOUNDS_H
