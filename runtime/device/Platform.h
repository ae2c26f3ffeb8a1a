//===- Platform.h - Threads, barriers and clocks of each target -*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DEVICE_PLATFORM_H
#define SYMTILE_RUNTIME_DEVICE_PLATFORM_H

#include "runtime/device/Abi.h"

#define SYMTILE_ENTRY extern "C" __attribute__((always_inline))
#define SYMTILE_HELPER static inline __attribute__((always_inline))

#if defined(__AMDGPU__) || defined(__NVPTX__)
#define SYMTILE_GPU 1
#define SYMTILE_GLOBAL __attribute__((address_space(1)))
#define SYMTILE_SHARED __attribute__((address_space(3)))
#else
#define SYMTILE_GLOBAL
#endif

namespace symtile::device {

using DeviceState = SYMTILE_GLOBAL abi::State;

template <typename T>
SYMTILE_HELPER SYMTILE_GLOBAL T *at(uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<SYMTILE_GLOBAL T *>(address);
}

template <typename T>
SYMTILE_HELPER uint64_t addressOf(T *pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

} // namespace symtile::device

// Each platform defines:
//
//   symtile_thread_id, symtile_block_id, symtile_num_blocks   where this runs
//   symtile_uniform        a value that all lanes share, now known to be so
//   symtile_shared         the compiler's part of the block's shared memory
//   symtile_sync_threads   a barrier that orders memory within the block
//   symtile_vote           the same; returns whether any thread passed nonzero
//   symtile_shuffle_xor    the value of the lane whose number differs by a mask
//   symtile_drain          waits for this wave's outstanding accesses
//   blockThreads, nanoseconds, pause, and librarySlot: one shared 64-bit word
#if defined(__AMDGPU__)
#include "runtime/device/PlatformAmdgpu.h"
#elif defined(__NVPTX__)
#include "runtime/device/PlatformNvptx.h"
#else
#include "runtime/device/PlatformCpu.h"
#endif

namespace symtile::device {

SYMTILE_HELPER bool isLeader() { return symtile_thread_id() == 0; }

/// The leader's `value`, in every thread.
SYMTILE_HELPER uint64_t fromLeader(uint64_t value) {
  if (isLeader())
    librarySlot() = value;
  symtile_sync_threads();
  value = librarySlot();
  symtile_sync_threads();
  return value;
}

} // namespace symtile::device

#endif // SYMTILE_RUNTIME_DEVICE_PLATFORM_H
