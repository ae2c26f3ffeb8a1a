//===- Heap.cpp - Offsets in a symmetric arena ----------------------------===//

#include "runtime/world/Heap.h"
#include "runtime/Memory.h"

#include <algorithm>

namespace symtile {

Heap::Heap(uint64_t begin, uint64_t end) : highWater(begin) {
  gaps[begin] = end - begin;
}

std::optional<Heap::Block> Heap::allocate(uint64_t bytes) {
  auto gap = std::ranges::find_if(
      gaps, [&](const auto &entry) { return entry.second >= bytes; });
  if (gap == gaps.end())
    return std::nullopt;
  // An empty block takes room too, so that its address tells its arena.
  uint64_t size = roundUp(std::max<uint64_t>(bytes, 1), Alignment);
  auto [offset, room] = *gap;
  gaps.erase(gap);
  if (room > size)
    gaps[offset + size] = room - size;
  blocks[offset] = size;
  used += size;
  Block block = {offset, std::min(bytes, highWater - offset)};
  highWater = std::max(highWater, offset + size);
  return block;
}

void Heap::free(uint64_t offset) {
  uint64_t size = blocks.at(offset);
  blocks.erase(offset);
  used -= size;
  if (auto after = gaps.find(offset + size); after != gaps.end()) {
    size += after->second;
    gaps.erase(after);
  }
  auto gap = gaps.emplace(offset, size).first;
  if (gap == gaps.begin())
    return;
  if (auto before = std::prev(gap); before->first + before->second == offset) {
    before->second += size;
    gaps.erase(gap);
  }
}

uint64_t Heap::largestGap() const {
  uint64_t largest = 0;
  for (auto [offset, size] : gaps)
    largest = std::max(largest, size);
  return largest;
}

} // namespace symtile
