//===- PlatformAmdgpu.h - Platform.h on AMD GPUs ----------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DEVICE_PLATFORMAMDGPU_H
#define SYMTILE_RUNTIME_DEVICE_PLATFORMAMDGPU_H

extern "C" SYMTILE_SHARED __attribute__((aligned(16))) char symtile_lds[];

namespace symtile::device {

#ifdef __GFX9__
inline constexpr uint32_t WaveSize = 64;
#else
inline constexpr uint32_t WaveSize = 32;
#endif

[[clang::loader_uninitialized]] static SYMTILE_SHARED uint64_t slot;
[[clang::loader_uninitialized]] static SYMTILE_SHARED uint32_t
    votes[1024 / WaveSize];

SYMTILE_HELPER SYMTILE_SHARED uint64_t &librarySlot() { return slot; }

SYMTILE_HELPER uint32_t blockThreads() {
  return __builtin_amdgcn_workgroup_size_x();
}

/// The real-time counter runs at 100 MHz on every supported GPU.
SYMTILE_HELPER uint64_t nanoseconds() {
  return __builtin_readsteadycounter() * 10;
}

SYMTILE_HELPER void pause() { __builtin_amdgcn_s_sleep(1); }

SYMTILE_HELPER bool anyLane(bool condition) {
#ifdef __GFX9__
  return __builtin_amdgcn_ballot_w64(condition) != 0;
#else
  return __builtin_amdgcn_ballot_w32(condition) != 0;
#endif
}

} // namespace symtile::device

SYMTILE_ENTRY uint32_t symtile_thread_id() {
  return __builtin_amdgcn_workitem_id_x();
}

SYMTILE_ENTRY uint32_t symtile_uniform(uint32_t value) {
  return __builtin_amdgcn_readfirstlane(value);
}

SYMTILE_ENTRY uint32_t symtile_block_id(uint32_t axis) {
  if (axis == 0)
    return __builtin_amdgcn_workgroup_id_x();
  return axis == 1 ? __builtin_amdgcn_workgroup_id_y()
                   : __builtin_amdgcn_workgroup_id_z();
}

/// The hidden arguments of code object version 5 start with the block counts.
SYMTILE_ENTRY uint32_t symtile_num_blocks(uint32_t axis) {
  using Counts = const __attribute__((address_space(4))) uint32_t *;
  return static_cast<Counts>(__builtin_amdgcn_implicitarg_ptr())[axis];
}

SYMTILE_ENTRY SYMTILE_SHARED char *symtile_shared() { return symtile_lds; }

SYMTILE_ENTRY void symtile_sync_threads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

SYMTILE_ENTRY uint32_t symtile_vote(uint32_t vote) {
  using namespace symtile::device;
  uint32_t waves = blockThreads() / WaveSize, thread = symtile_thread_id();
  bool any = anyLane(vote != 0);
  if (waves > 1) {
    votes[thread / WaveSize] = any;
    symtile_sync_threads();
    any = anyLane(votes[thread & (waves - 1)] != 0);
  }
  symtile_sync_threads();
  return any;
}

SYMTILE_ENTRY uint32_t symtile_shuffle_xor(uint32_t value, uint32_t mask) {
  uint32_t lane = symtile_thread_id() % symtile::device::WaveSize;
  return __builtin_amdgcn_ds_bpermute(static_cast<int>((lane ^ mask) * 4),
                                      static_cast<int>(value));
}

/// Assembly, because LLVM drops waits that it believes redundant, and it does
/// not know that another wave will signal on the strength of this one.
SYMTILE_ENTRY void symtile_drain() {
#if defined(__GFX9__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#elif defined(__GFX11__)
  asm volatile("s_waitcnt vmcnt(0)\n\ts_waitcnt_vscnt null, 0x0" ::: "memory");
#else
  asm volatile("s_wait_loadcnt 0x0\n\ts_wait_storecnt 0x0" ::: "memory");
#endif
}

#endif // SYMTILE_RUNTIME_DEVICE_PLATFORMAMDGPU_H
