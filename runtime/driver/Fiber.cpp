//===- Fiber.cpp - Stacks, and switching between them ---------------------===//

#include "runtime/driver/Fiber.h"

#include <atomic>
#include <sys/mman.h>
#include <unistd.h>

#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#elif __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#endif

namespace symtile {

/// Linux 6.13's guard pages, which do not split a mapping.
static constexpr int MadviseGuardInstall = 102;

/// On older kernels a guard page costs two of the 65,530 mappings that a
/// process may have, so stacks beyond this many go without.
static constexpr uint32_t MaxProtectedPages = 16384;
static std::atomic<uint32_t> allProtectedPages;

static uint64_t pageBytes() {
  static const uint64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

FiberStacks::FiberStacks(uint32_t count)
    : stride(StackBytes + 2 * pageBytes()) {
  memory = mapAnonymous(count * stride, /*hugePages=*/false);
  for (uint32_t index = 0; index < count; ++index) {
    std::byte *guard = memory->as<std::byte>() + index * stride;
    if (madvise(guard, pageBytes(), MadviseGuardInstall) != 0 &&
        allProtectedPages < MaxProtectedPages &&
        mprotect(guard, pageBytes(), PROT_NONE) == 0) {
      ++protectedPages;
      ++allProtectedPages;
    }
  }
}

FiberStacks::~FiberStacks() { allProtectedPages -= protectedPages; }

std::byte *FiberStacks::bottom(uint32_t index) const {
  // Staggered, or the tops of all stacks would compete for a few cache sets.
  uint64_t stagger = uint64_t(index) * 320 % 4096;
  return memory->as<std::byte>() + index * stride + pageBytes() + stagger;
}

#ifdef SYMTILE_UCONTEXT_FIBERS

void Fiber::prepare(std::byte *stackBottom, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stackBottom;
  context.uc_stack.ss_size = FiberStacks::StackBytes;
  context.uc_link = nullptr;
  makecontext(&context, entry, 0);
}

void Fiber::jumpTo(Fiber &next) { swapcontext(&context, &next.context); }

#else

// Only the registers that a call preserves need saving. Kernels never change
// the floating-point control words.
extern "C" void symtileSwitchStacks(void **save, void *resume);
asm(R"(
  .pushsection .text
  .p2align 4
  .globl symtileSwitchStacks
  .hidden symtileSwitchStacks
  .type symtileSwitchStacks, @function
symtileSwitchStacks:
  pushq %rbp
  pushq %rbx
  pushq %r12
  pushq %r13
  pushq %r14
  pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15
  popq %r14
  popq %r13
  popq %r12
  popq %rbx
  popq %rbp
  ret
  .size symtileSwitchStacks, . - symtileSwitchStacks
  .popsection
)");

void Fiber::prepare(std::byte *stackBottom, void (*entry)()) {
  constexpr int SavedRegisters = 6;
  auto **top = reinterpret_cast<void **>(stackBottom + FiberStacks::StackBytes);
  // As if `entry` had been called from address zero, which ends a backtrace.
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void *>(entry);
  stackPointer = static_cast<void *>(top - 2 - SavedRegisters);
}

void Fiber::jumpTo(Fiber &next) {
  symtileSwitchStacks(&stackPointer, next.stackPointer);
}

#endif

#if __has_feature(address_sanitizer)
static thread_local Fiber *switchedFrom;
static thread_local Fiber *switchedTo;
#endif

void Fiber::reset(std::byte *stackBottom, void (*entry)()) {
#if __has_feature(address_sanitizer)
  bottom = stackBottom;
  bytes = FiberStacks::StackBytes;
  __asan_unpoison_memory_region(bottom, bytes);
#elif __has_feature(thread_sanitizer)
  shadow = __tsan_create_fiber(0);
  ownShadow.reset(shadow, __tsan_destroy_fiber);
#endif
  prepare(stackBottom, entry);
}

void Fiber::switchTo(Fiber &next) {
#if __has_feature(address_sanitizer)
  switchedFrom = this;
  switchedTo = &next;
  __sanitizer_start_switch_fiber(&fakeStack, next.bottom, next.bytes);
#elif __has_feature(thread_sanitizer)
  shadow = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(next.shadow, 0);
#endif
  jumpTo(next);
  entered();
}

void Fiber::entered() {
#if __has_feature(address_sanitizer)
  __sanitizer_finish_switch_fiber(switchedTo->fakeStack, &switchedFrom->bottom,
                                  &switchedFrom->bytes);
#endif
}

} // namespace symtile
