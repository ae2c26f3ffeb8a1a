//===- Fiber.h - Stacks, and switching between them -------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DRIVER_FIBER_H
#define SYMTILE_RUNTIME_DRIVER_FIBER_H

#include "runtime/Memory.h"

#if !defined(__x86_64__) || defined(SYMTILE_PORTABLE_FIBERS)
#define SYMTILE_UCONTEXT_FIBERS
#include <ucontext.h>
#endif

namespace symtile {

/// Stacks that are committed as they are touched, each above a guard page.
class FiberStacks {
public:
  static constexpr uint64_t StackBytes = uint64_t(256) << 10;

  explicit FiberStacks(uint32_t count);
  FiberStacks(const FiberStacks &) = delete;
  FiberStacks &operator=(const FiberStacks &) = delete;
  ~FiberStacks();

  /// The lowest of the stack's StackBytes.
  std::byte *bottom(uint32_t index) const;

private:
  MemoryRef memory;
  uint64_t stride;
  uint32_t protectedPages = 0;
};

/// A suspended flow of control. It resumes on the thread that it left.
class Fiber {
public:
  /// Makes the next switch to this fiber call `entry`, which must call
  /// `entered` first and never return.
  void reset(std::byte *stackBottom, void (*entry)());
  static void entered();
  /// Suspends the caller into this fiber and resumes `next`.
  void switchTo(Fiber &next);

private:
  void prepare(std::byte *stackBottom, void (*entry)());
  void jumpTo(Fiber &next);

  // Sanitizers must be told when the stack changes under them.
#if __has_feature(address_sanitizer)
  const void *bottom = nullptr;
  size_t bytes = 0;
  void *fakeStack = nullptr;
#elif __has_feature(thread_sanitizer)
  std::shared_ptr<void> ownShadow;
  void *shadow = nullptr;
#endif

#ifdef SYMTILE_UCONTEXT_FIBERS
  ucontext_t context;
#else
  void *stackPointer = nullptr;
#endif
};

} // namespace symtile

#endif // SYMTILE_RUNTIME_DRIVER_FIBER_H
