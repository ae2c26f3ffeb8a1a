//===- Report.h - Prints, faults and deadlines ------------------*- C++ -*-===//

#ifndef SYMTILE_RUNTIME_DEVICE_REPORT_H
#define SYMTILE_RUNTIME_DEVICE_REPORT_H

#include "runtime/device/Backlog.h"

namespace symtile::device {

using Text = const SYMTILE_GLOBAL char *;

SYMTILE_HELPER SYMTILE_GLOBAL abi::Mailbox *mailboxOf(DeviceState *state) {
  return at<abi::Mailbox>(state->mailbox);
}

/// The record that this thread alone may fill, or null.
SYMTILE_HELPER SYMTILE_GLOBAL abi::Record *
claim(DeviceState *state, abi::RecordKind kind, uint64_t &ready) {
  using enum abi::AtomicOp;
  SYMTILE_GLOBAL abi::Mailbox *mailbox = mailboxOf(state);
  ready = 1;
  if (kind == abi::RecordKind::Misuse) {
    uint32_t taken = peek(&mailbox->misusesTaken);
    uint32_t old =
        updateLocal(CompareExchange, &state->misuses, taken + 1, taken);
    return old == taken ? &mailbox->misuse : nullptr;
  }
  if (kind != abi::RecordKind::Print)
    return updateLocal(Exchange, &state->failed, 1) ? nullptr : &mailbox->fault;

  uint64_t limit = peek(&mailbox->printsTaken) + abi::PrintRecords;
  for (uint64_t number = peek(&state->prints); number < limit;) {
    uint64_t old =
        updateLocal(CompareExchange, &state->prints, number + 1, number);
    if (old == number) {
      ready = number + 1;
      return &mailbox->prints[number % abi::PrintRecords];
    }
    number = old;
  }
  poke(&mailbox->printsDropped, 1);
  return nullptr;
}

} // namespace symtile::device

// A call would make a GPU kernel reserve a stack and more registers.
#ifdef SYMTILE_GPU
SYMTILE_ENTRY
#else
SYMTILE_LINKAGE __attribute__((cold, noinline))
#endif
void symtile_report(symtile::device::DeviceState *state,
                    symtile::abi::RecordKind kind, symtile::device::Text text,
                    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                    uint64_t f) {
  using namespace symtile::device;
#ifndef SYMTILE_GPU
  if (symtile_is_checked() && self()->checked->isRehearsal)
    return;
#endif
  uint64_t ready = 0;
  SYMTILE_GLOBAL symtile::abi::Record *record = claim(state, kind, ready);
  if (!record)
    return;
  record->kind = kind;
  for (uint32_t axis = 0; axis < 3; ++axis)
    record->block[axis] = symtile_block_id(axis);
  const uint64_t values[symtile::abi::RecordValues] = {a, b, c, d, e, f};
  for (uint32_t i = 0; i < symtile::abi::RecordValues; ++i)
    record->values[i] = values[i];
  // The compiler pads every text with NULs to whole words, within the limit.
  uint64_t word = 0, offset = 0;
#pragma nounroll
  do {
    word = *at<uint64_t>(addressOf(text) + offset);
    *at<uint64_t>(addressOf(record->text) + offset) = word;
    offset += sizeof(word);
  } while (word >> 56);
  symtile_notify(addressOf(&record->ready), 8, false, ready, true);
}

SYMTILE_ENTRY uint32_t symtile_has_failed(symtile::device::DeviceState *state) {
  return symtile::device::peek(&state->failed);
}

/// The same, but it may be as old as the kernel. Every wave asks this, and in a
/// large grid fresh reads of the one word would queue at the shared cache.
SYMTILE_ENTRY uint32_t symtile_had_failed(symtile::device::DeviceState *state) {
#if defined(__NVPTX__)
  uint32_t failed = 0;
  asm volatile("ld.relaxed.cta.global.u32 %0, [%1];"
               : "=r"(failed)
               : "l"(&state->failed));
  return failed;
#else
  return __scoped_atomic_load_n(&state->failed, __ATOMIC_RELAXED,
                                __MEMORY_SCOPE_WRKGRP);
#endif
}

namespace symtile::device {

// A wait's clock is one integer that starts at zero: a count of attempts in its
// low bits, and above them the time of the first check. Negative ends the wait.
#ifdef SYMTILE_GPU
inline constexpr int64_t AttemptsMask = 255;
#else
inline constexpr int64_t AttemptsMask = 15;
#endif

/// The abort word lies across the bus, so short waits leave it alone.
inline constexpr uint64_t QuietNanoseconds = 1'000'000;

SYMTILE_HELPER bool isCheckDue(int64_t clock) {
  return (clock & AttemptsMask) == AttemptsMask;
}

/// On Hopper, some hundreds of waves that poll without rest slow the other
/// kernels, which may be those that they wait for. So a wait that has come to
/// its first check sleeps between attempts, for a small part of its length.
SYMTILE_HELPER void backOff(int64_t clock, bool proxy) {
#if defined(__NVPTX__)
  if (__builtin_expect(clock <= AttemptsMask, true))
    return;
  // A proxy may be waiting for the next check's help.
  uint64_t most = proxy ? 2'000 : 32'000;
  // The clock's time is rounded up.
  uint64_t part = (nanoseconds() + 1024 - clock) / 128;
  asm volatile("nanosleep.u32 %0;"
               :
               : "r"(static_cast<uint32_t>(part < most ? part : most)));
#endif
}

SYMTILE_HELPER int64_t checkClock(DeviceState *state, int64_t clock,
                                  bool proxy) {
  int64_t start = clock & ~AttemptsMask;
  int64_t now = (static_cast<int64_t>(nanoseconds()) | AttemptsMask) + 1;
  if (start == 0 || now < start)
    return now;
  uint64_t elapsed = now - start, timeout = state->timeoutNanoseconds;
  if (elapsed > timeout)
    return abi::TimedOut;
  if (elapsed < QuietNanoseconds)
    return start;
  // Waits that began together end together, and each names its own source.
  if (peek(&state->failed))
    return elapsed > timeout - timeout / 16 ? abi::TimedOut : abi::Aborted;
  if (peek(&mailboxOf(state)->abort)) {
    poke(&state->failed, 1);
    return abi::Aborted;
  }
#ifdef SYMTILE_GPU
  if (proxy)
    helpProxy(state);
#endif
  return start;
}

} // namespace symtile::device

/// Follows each fruitless attempt of a wait. Returns its next clock. Here and
/// below, `proxy` is a constant that says whether the rank may have a proxy.
SYMTILE_ENTRY int64_t symtile_keep_waiting(symtile::device::DeviceState *state,
                                           int64_t clock, uint32_t proxy) {
  using namespace symtile::device;
  pause();
  backOff(clock, proxy);
  return __builtin_expect(isCheckDue(clock), false)
             ? checkClock(state, clock, proxy)
             : clock + 1;
}

/// Tells the host that a wait for `source`, if that is a rank, timed out.
SYMTILE_ENTRY void symtile_blame(symtile::device::DeviceState *state,
                                 uint32_t source) {
  using namespace symtile::device;
  if (source < static_cast<uint32_t>(state->worldSize))
    poke(&mailboxOf(state)->late[source], 1);
}

/// Called by the whole block on each iteration of a loop that could be polling.
/// Returns the next clock, which is negative in all threads or in none.
SYMTILE_ENTRY int64_t symtile_watchdog(symtile::device::DeviceState *state,
                                       int64_t clock, uint32_t proxy,
                                       symtile::device::Text text) {
  using namespace symtile;
  if (__builtin_expect(!device::isCheckDue(clock), true))
    return clock + 1;
  device::pause();
  clock = device::checkClock(state, clock, proxy);
  if (clock == abi::TimedOut)
    symtile_report(state, abi::RecordKind::Timeout, text, 0, 0, 0, 0, 0, 0);
  return symtile_vote(clock < 0) ? abi::Aborted : clock;
}

namespace symtile::device {

/// Waits in this thread until `*word >= wanted`, and acquires. `text` shows the
/// value seen and the value wanted. Returns false if it gave up.
SYMTILE_HELPER bool await(DeviceState *state, SYMTILE_GLOBAL uint64_t *word,
                          uint64_t wanted, uint32_t source, bool proxy,
                          Text text) {
  uint64_t seen = 0;
  int64_t clock = 0;
  while (clock >= 0 && (seen = symtile_observe(addressOf(word), 8)) < wanted)
    clock = symtile_keep_waiting(state, clock, proxy);
  if (clock == abi::TimedOut) {
    symtile_blame(state, source);
    symtile_report(state, abi::RecordKind::Timeout, text, seen, wanted, 0, 0, 0,
                   0);
  }
  symtile_observed();
  return clock >= 0;
}

} // namespace symtile::device

#endif // SYMTILE_RUNTIME_DEVICE_REPORT_H
