//===- Transfer.h - One copy or atomic of the proxy -------------*- C++ -*-===//
//
// Freestanding: the host applies these on the CPU, and a kernel on a GPU.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_PROXY_TRANSFER_H
#define SYMTILE_RUNTIME_PROXY_TRANSFER_H

#include "runtime/device/Update.h"

namespace symtile::proxy {

struct Transfer {
  /// For an atomic, the word.
  uint64_t to;
  /// For an atomic, the operand, which the old value replaces.
  uint64_t from;
  /// Zero in a copy. In an atomic, the value that CompareExchange expects.
  uint64_t compare;
  uint32_t bytes;
  abi::AtomicOp op;
};

/// The kernel is one block, whose threads take a transfer in teams.
inline constexpr uint32_t KernelThreads = 256;
inline constexpr uint32_t TeamThreads = 32;

template <typename Word>
inline void copyAs(const Transfer &copy, uint32_t lane, uint32_t lanes) {
  auto *to = reinterpret_cast<volatile Word *>(copy.to);
  const auto *from = reinterpret_cast<const volatile Word *>(copy.from);
  for (uint32_t at = lane; at < copy.bytes / sizeof(Word); at += lanes)
    to[at] = from[at];
}

/// Copies in the widest words that fit, so that none is torn.
inline void copyWords(const Transfer &copy, uint32_t lane, uint32_t lanes) {
  using Pair = uint64_t __attribute__((vector_size(16)));
  uint64_t bits = copy.to | copy.from | copy.bytes;
  if (bits % 16 == 0)
    copyAs<Pair>(copy, lane, lanes);
  else if (bits % 8 == 0)
    copyAs<uint64_t>(copy, lane, lanes);
  else if (bits % 4 == 0)
    copyAs<uint32_t>(copy, lane, lanes);
  else
    copyAs<uint8_t>(copy, lane, lanes);
}

/// The new value of a word, zero-extended like the others.
inline uint64_t combine(abi::AtomicOp op, uint32_t bytes, uint64_t old,
                        uint64_t operand, uint64_t compare) {
  if (bytes == 2)
    return device::updated<uint16_t>(op, old, operand, compare);
  return bytes == 4 ? device::updated<uint32_t>(op, old, operand, compare)
                    : device::updated<uint64_t>(op, old, operand, compare);
}

/// Returns what the word held. Relaxed: fences between commands give the order.
inline uint64_t compareExchange(uint64_t *word, uint64_t expected,
                                uint64_t value) {
#ifdef __NVPTX__
  // LLVM drops the scope of its own atomics on this target.
  uint64_t old;
  asm volatile("atom.relaxed.sys.cas.b64 %0, [%1], %2, %3;"
               : "=l"(old)
               : "l"(word), "l"(expected), "l"(value)
               : "memory");
  return old;
#else
  __atomic_compare_exchange_n(word, &expected, value, /*weak=*/false,
                              __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

/// Works on the aligned 8 bytes around the word, so one loop serves all sizes.
inline void applyAtomic(const Transfer &atomic) {
  auto *staged = reinterpret_cast<volatile uint8_t *>(atomic.from);
  auto read = [&](uint64_t address) {
    uint64_t around =
        *reinterpret_cast<const volatile uint64_t *>(address - address % 8);
    return around >> address % 8 * 8;
  };
  uint64_t mask = ~uint64_t(0) >> (64 - atomic.bytes * 8);
  uint64_t operand = read(atomic.from) & mask;
  uint64_t compare =
      atomic.op == abi::AtomicOp::CompareExchange ? read(atomic.compare) : 0;
  uint64_t shift = atomic.to % 8 * 8;
  auto *around = reinterpret_cast<uint64_t *>(atomic.to - atomic.to % 8);
  uint64_t seen = __atomic_load_n(around, __ATOMIC_RELAXED);
  for (uint64_t expected = ~seen; seen != expected;) {
    expected = seen;
    uint64_t value = combine(atomic.op, atomic.bytes, seen >> shift & mask,
                             operand, compare & mask);
    seen = compareExchange(around, expected,
                           (seen & ~(mask << shift)) | (value & mask) << shift);
  }
  for (uint32_t byte = 0; byte < atomic.bytes; ++byte)
    staged[byte] = static_cast<uint8_t>(seen >> (shift + byte * 8));
}

} // namespace symtile::proxy

#endif // SYMTILE_RUNTIME_PROXY_TRANSFER_H
