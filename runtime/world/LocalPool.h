//===- LocalPool.h - Device memory of one rank, reused ----------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_WORLD_LOCALPOOL_H
#define SYMTILE_RUNTIME_WORLD_LOCALPOOL_H

#include "runtime/driver/Device.h"

#include <tuple>

namespace symtile {

/// A dropped block is reused only on the stream that it was allocated on, whose
/// order makes that safe. One allocated while recording a graph is reused only
/// within that recording, since any replay may write it.
class LocalPool : public std::enable_shared_from_this<LocalPool> {
public:
  explicit LocalPool(Device &device) : device(device) {}

  MemoryRef allocate(uint64_t bytes, Stream stream);

private:
  /// Capture id, stream and size.
  using Key = std::tuple<uint64_t, Stream, uint64_t>;

  MemoryRef takeSpare(const Key &key);
  MemoryRef allocateNew(uint64_t bytes);
  void giveBack(const Key &key, MemoryRef block);

  Device &device;
  std::mutex mutex;
  std::map<Key, std::vector<MemoryRef>> spares;
  uint64_t spareBytes = 0;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_WORLD_LOCALPOOL_H
