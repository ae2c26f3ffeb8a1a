//===- Ordering.h - Fences and the accesses that synchronise ----*- C++ -*-===//
//
// `system` chooses between the whole machine and this device as the scope.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_ORDERING_H
#define SYMTILE_RUNTIME_DEVICE_ORDERING_H

#include "runtime/device/Platform.h"

// LLVM's NVPTX back end drops the scope and ordering of atomics, so they are
// written out: SYMTILE_PTX("st.release", ".b32 [%0], %1;", operands...).
#define SYMTILE_PTX(before, after, ...)                                        \
  do {                                                                         \
    if (system)                                                                \
      asm volatile(before ".sys" after __VA_ARGS__ : "memory");                \
    else                                                                       \
      asm volatile(before ".gpu" after __VA_ARGS__ : "memory");                \
  } while (false)

// The scope of a builtin has to be a constant too.
#define SYMTILE_RELAXED(builtin, ...)                                          \
  (system ? builtin(__VA_ARGS__, __ATOMIC_RELAXED, __MEMORY_SCOPE_SYSTEM)      \
          : builtin(__VA_ARGS__, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE))

/// Makes what this thread has done or seen visible before its later atomics.
SYMTILE_ENTRY void symtile_release(uint32_t system) {
#if defined(__NVPTX__)
  SYMTILE_PTX("fence.acq_rel", ";", : :);
#else
  if (system)
    __scoped_atomic_thread_fence(__ATOMIC_RELEASE, __MEMORY_SCOPE_SYSTEM);
  else
    __scoped_atomic_thread_fence(__ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
  // On gfx942 LLVM omits the wait for the cache's write-back after a barrier,
  // and a signal could then pass its data.
  symtile_drain();
#endif
}

/// Makes visible what was released before the atomics that this thread has
/// read.
SYMTILE_ENTRY void symtile_acquire(uint32_t system) {
#if defined(__NVPTX__)
  SYMTILE_PTX("fence.acq_rel", ";", : :);
#else
  if (system)
    __scoped_atomic_thread_fence(__ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM);
  else
    __scoped_atomic_thread_fence(__ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE);
  // The other waves rely on this one's invalidation having finished.
  symtile_drain();
#endif
}

namespace symtile::device {

/// Reads memory afresh, and orders nothing.
template <typename T>
SYMTILE_HELPER T peek(SYMTILE_GLOBAL T *word) {
#if defined(__NVPTX__)
  return *static_cast<volatile SYMTILE_GLOBAL T *>(word);
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

template <typename T, typename Value>
SYMTILE_HELPER void poke(SYMTILE_GLOBAL T *word, Value value) {
#if defined(__NVPTX__)
  *static_cast<volatile SYMTILE_GLOBAL T *>(word) = static_cast<T>(value);
#else
  __atomic_store_n(word, static_cast<T>(value), __ATOMIC_RELAXED);
#endif
}

} // namespace symtile::device

/// One look at a word of 4 or 8 bytes that a peer may write. Once a thread has
/// seen what it wanted, it calls symtile_observed.
SYMTILE_ENTRY uint64_t symtile_observe(uint64_t address, uint32_t bytes) {
  using namespace symtile::device;
#if defined(__NVPTX__)
  // An acquiring load only invalidates L1, where a fence waits for the device.
  uint64_t value = 0;
  if (bytes == 4)
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];"
                 : "=l"(value)
                 : "l"(address)
                 : "memory");
  else
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];"
                 : "=l"(value)
                 : "l"(address)
                 : "memory");
  return value;
#else
  return bytes == 4 ? peek(at<uint32_t>(address)) : peek(at<uint64_t>(address));
#endif
}

SYMTILE_ENTRY void symtile_observed() {
#if !defined(__NVPTX__)
  symtile_acquire(true);
#endif
}

/// Sets or adds to a word of 4 or 8 bytes, with release.
SYMTILE_ENTRY void symtile_notify(uint64_t address, uint32_t bytes,
                                  uint32_t add, uint64_t value,
                                  uint32_t system) {
  using namespace symtile::device;
  auto narrow = static_cast<uint32_t>(value);
#if defined(__NVPTX__)
  if (bytes == 4 && add)
    SYMTILE_PTX("red.release", ".global.add.u32 [%0], %1;", : : "l"(address),
                "r"(narrow));
  else if (bytes == 4)
    SYMTILE_PTX("st.release", ".global.u32 [%0], %1;", : : "l"(address),
                "r"(narrow));
  else if (add)
    SYMTILE_PTX("red.release", ".global.add.u64 [%0], %1;", : : "l"(address),
                "l"(value));
  else
    SYMTILE_PTX("st.release", ".global.u64 [%0], %1;", : : "l"(address),
                "l"(value));
#else
  symtile_release(system);
  if (bytes == 4 && add)
    SYMTILE_RELAXED(__scoped_atomic_fetch_add, at<uint32_t>(address), narrow);
  else if (bytes == 4)
    poke(at<uint32_t>(address), narrow);
  else if (add)
    SYMTILE_RELAXED(__scoped_atomic_fetch_add, at<uint64_t>(address), value);
  else
    poke(at<uint64_t>(address), value);
#endif
}

#endif // SYMTILE_RUNTIME_DEVICE_ORDERING_H
