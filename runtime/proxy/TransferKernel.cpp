//===- TransferKernel.cpp - The proxy's hands on a GPU --------------------===//
//
// A copy engine has no atomics and may tear words, so a kernel does the work.
//
//===----------------------------------------------------------------------===//

#include "runtime/proxy/Transfer.h"

#include <gpuintrin.h>

using namespace symtile::proxy;

static void fenceSystem() {
#ifdef __NVPTX__
  asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "");
  // LLVM can leave out the wait for the fence's write-back.
#if defined(__GFX12__)
  asm volatile("s_wait_storecnt 0x0" ::: "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt_vscnt null, 0x0" ::: "memory");
#else
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
#endif
}

/// Step s is the transfers from ends[s - 1] up to ends[s]. Steps take effect in
/// order.
extern "C" __gpu_kernel void symtile_transfer(const Transfer *transfers,
                                              const uint32_t *ends,
                                              uint32_t steps) {
  uint32_t team = __gpu_thread_id_x() / TeamThreads;
  uint32_t lane = __gpu_thread_id_x() % TeamThreads;
  for (uint32_t step = 0, begin = 0; step < steps; ++step) {
    uint32_t end = ends[step];
    for (uint32_t at = begin + team; at < end;
         at += KernelThreads / TeamThreads) {
      Transfer transfer = transfers[at];
      if (!transfer.compare)
        copyWords(transfer, lane, TeamThreads);
      else if (lane == 0)
        applyAtomic(transfer);
    }
    begin = end;
    fenceSystem();
    __gpu_sync_threads();
    fenceSystem();
  }
}
