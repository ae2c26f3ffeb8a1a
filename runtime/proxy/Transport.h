//===- Transport.h - How the proxy reaches a peer ---------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_PROXY_TRANSPORT_H
#define SYMTILE_RUNTIME_PROXY_TRANSPORT_H

#include "runtime/device/Abi.h"

#include <cstdint>

namespace symtile {

/// A byte of a peer's heap.
struct Remote {
  int peer;
  abi::Arena arena;
  uint64_t offset;
};

/// Moves data between the staging ring and peers' heaps. Only the proxy's
/// thread calls it. Operations may be put off until `flush`, and those between
/// two `fence`s may take effect in any order. A place outside the heap throws.
class Transport {
public:
  virtual ~Transport() = default;

  /// With `wholeWords`, aligned words of 8 and 16 bytes are never torn.
  virtual void put(Remote to, const uint8_t *from, uint64_t bytes,
                   bool wholeWords) = 0;
  virtual void get(uint8_t *to, Remote from, uint64_t bytes) = 0;
  /// Atomic with the atomics of kernels. The old value replaces the operand.
  virtual void atomic(Remote word, uint32_t bytes, abi::AtomicOp op,
                      uint8_t *operand, const uint8_t *compare) = 0;

  /// At each peer, what came before takes effect before what comes after.
  virtual void fence() = 0;
  /// Returns once everything has taken effect.
  virtual void flush() = 0;
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_PROXY_TRANSPORT_H
