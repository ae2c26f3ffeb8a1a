//===- Heap.h - Offsets in a symmetric arena --------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_HEAP_H
#define SYMTILE_RUNTIME_WORLD_HEAP_H

#include <cstdint>
#include <map>
#include <optional>

namespace symtile {

/// First fit. Its choices depend only on which blocks are taken, so ranks that
/// make the same calls get the same offsets, in whatever order they free.
class Heap {
public:
  static constexpr uint64_t Alignment = 256;

  struct Block {
    uint64_t offset;
    /// How many of its first bytes may have been used before.
    uint64_t dirtyBytes;
  };

  Heap() = default;
  Heap(uint64_t begin, uint64_t end);

  std::optional<Block> allocate(uint64_t bytes);
  void free(uint64_t offset);

  uint64_t usedBytes() const { return used; }
  uint64_t largestGap() const;

private:
  /// Sizes by offset.
  std::map<uint64_t, uint64_t> gaps;
  std::map<uint64_t, uint64_t> blocks;
  uint64_t used = 0;
  uint64_t highWater = 0;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_HEAP_H
