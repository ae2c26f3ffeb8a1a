//===- LocalPool.cpp - Device memory of one rank, reused ------------------===//

#include "runtime/world/LocalPool.h"
#include "runtime/Error.h"

#include <algorithm>
#include <bit>

namespace symtile {

/// The host can free at any time, so it need not keep everything.
static constexpr uint64_t MaxSpareHostBytes = uint64_t(1) << 30;

MemoryRef LocalPool::allocate(uint64_t bytes, Stream stream) {
  // Eight sizes to each doubling, which wastes an eighth at most.
  uint64_t step = std::max<uint64_t>(512, std::bit_floor(bytes) / 8);
  uint64_t size = roundUp(std::max<uint64_t>(bytes, 1), step);
  Key key = {device.captureId(stream), stream, size};
  MemoryRef block = takeSpare(key);
  if (!block)
    block = allocateNew(size);
  return std::make_shared<Memory>(
      block->address, bytes,
      [pool = shared_from_this(), key, block] { pool->giveBack(key, block); });
}

MemoryRef LocalPool::takeSpare(const Key &key) {
  std::scoped_lock lock(mutex);
  auto found = spares.find(key);
  if (found == spares.end() || found->second.empty())
    return nullptr;
  MemoryRef block = std::move(found->second.back());
  found->second.pop_back();
  spareBytes -= block->bytes;
  return block;
}

MemoryRef LocalPool::allocateNew(uint64_t bytes) {
  try {
    return device.allocate(bytes);
  } catch (const Error &error) {
    if (error.kind != ErrorKind::OutOfMemory || !device.mayFree())
      throw;
  }
  {
    std::scoped_lock lock(mutex);
    for (auto &[key, blocks] : spares) {
      if (std::get<0>(key) != 0)
        continue;
      spareBytes -= blocks.size() * std::get<2>(key);
      blocks.clear();
    }
  }
  device.freeSetAside();
  return device.allocate(bytes);
}

void LocalPool::giveBack(const Key &key, MemoryRef block) {
  std::scoped_lock lock(mutex);
  if (device.isHost() && spareBytes + block->bytes > MaxSpareHostBytes)
    return;
  spareBytes += block->bytes;
  spares[key].push_back(std::move(block));
}

} // namespace symtile
